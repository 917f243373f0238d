#!/usr/bin/env python3
"""Measures tokenweir beside nginx, HAProxy, vllm-router and SMG, each alone on one core.

A mock upstream and the load share another core. The method is in docs/speed.md. The exit status is 1 if
any of tokenweir's replies was not whole, or any figure is missing.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median

from proxies import contenders, table
from proxies.contenders import PEERS, ROOT, Contender
from proxies.rig import RunError, allow_streams, start_rig
from proxies.trials import TRIALS, Figures, Trial

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))

# By trial, figure and contender, one value for each round.
Rounds = dict[str, dict[str, dict[str, list[float]]]]


def some_of(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name for name in text.split(",") if name not in ("", "none")]
        if unknown := set(names) - set(known):
            raise argparse.ArgumentTypeError(f"{unknown.pop()} is not one of {', '.join(known)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, action="append", help="repeat it to compare builds [a release build]")
    add("--peers", type=some_of(PEERS), default=list(PEERS), help=f"none, or of {','.join(PEERS)} [all]")
    add("--rows", type=some_of(TRIALS), default=list(TRIALS), help=f"of {','.join(TRIALS)} [all]")
    add("--seconds", type=float, default=3.0, help="scored, for each figure in each round [3]")
    add("--rounds", type=int, default=3, help="interleaved; the table gives medians [3]")
    add("--flatness", action="store_true", help="in place of the rows, costs at 1,000 to 10,000 open streams")
    add("--data-dir", type=Path, action="append", help="run on this ledger, and ADD to it; may be repeated")
    add("--perf", type=Path, metavar="FILE", help="have `perf record` profile tokenweir's last trial")
    add("--json", type=Path, metavar="FILE", help="also save every round's figures")
    add("--rig", type=Path, help="a build of crates/rig [a release build]")
    return parser.parse_args()


def build(product: str, *selection: str) -> Path:
    if subprocess.run(["cargo", "build", "--release", "--locked", *selection], cwd=ROOT).returncode:
        raise RunError(f"{product} does not build")
    return TARGET / "release" / product


def line_up(arguments: argparse.Namespace) -> list[Contender]:
    binaries, ledgers = arguments.binary or [build("tokenweir")], arguments.data_dir or [None]
    field = [contenders.peer(name) for name in arguments.peers]
    for binary in binaries:
        for ledger in ledgers:
            name = str(binary) if len(binaries) > 1 else "tokenweir"
            field.append(contenders.tokenweir(f"{name} on {ledger}" if ledger else name, binary, ledger))
    return field


def measure(arguments: argparse.Namespace, field: list[Contender]) -> tuple[Rounds, list[str], bool]:
    """Also gives the notes for the table, and whether the run is sound."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise RunError("it needs two cores")
    rig_core, proxy_core = cores[0], cores[-1]
    program = arguments.rig or build("examples/rig", "--package", "weir-rig", "--example", "rig")
    os.sched_setaffinity(0, {rig_core})

    notes, is_sound = [], True
    trials: dict[str, Callable[[Trial], Figures]] = {name: TRIALS[name] for name in arguments.rows}
    most = allow_streams(10_000 if arguments.flatness else 1000)
    if most < 1000:
        raise RunError("the hard limit on open files (ulimit -Hn) is too low for 1,000 streams")
    if arguments.flatness:
        trials = {f"{count:,} streams": partial(Trial.among, count=count) for count in (1000, 3000, most)}
        if most < 10_000:
            notes.append(f"The hard limit on open files allows {most:,} streams, not 10,000.")

    rounds: Rounds = {name: {} for name in trials}
    with start_rig(program, rig_core) as rig:
        for turn in range(arguments.rounds):
            for name, run in trials.items():
                # Each round starts with another contender, so that none always follows the same one.
                for contender in field[turn % len(field) :] + field[: turn % len(field)]:
                    where = f"Round {turn + 1}, {name}, {contender.name}"
                    with contenders.start(contender, proxy_core, rig.mock, most) as proxy:
                        perf_file = arguments.perf if contender.is_ours else None
                        trial = Trial(rig, proxy, arguments.seconds, perf_file)
                        try:
                            figures = run(trial)
                        except (RunError, OSError) as error:
                            figures, is_sound = {}, False
                            notes.append(f"{where}: {error}.")
                    for key, value in figures.items():
                        rounds[name].setdefault(key, {}).setdefault(contender.name, []).append(value)
                    shown = ", ".join(f"{key} {table.number(value)}" for key, value in figures.items())
                    print(f"{where}: {shown}", file=sys.stderr)
                    notes += [f"{where}: {warning}." for warning in trial.warnings]
                    notes += [f"{where}: {count:,} FAILED ({how})." for how, count in trial.failures.items()]
                    is_sound &= not (contender.is_ours and trial.failures)
    return rounds, notes, is_sound


def main() -> int:
    arguments = parse_arguments()
    # So that what was started is stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    field = line_up(arguments)
    rounds, notes, is_sound = measure(arguments, field)
    medians = {
        trial: {key: {name: median(values) for name, values in row.items()} for key, row in rows.items()}
        for trial, rows in rounds.items()
    }
    names, ours = [each.name for each in field], [each.name for each in field if each.is_ours]
    print(
        table.flatness(medians, names) if arguments.flatness else table.against_targets(medians, names, ours)
    )
    print(*notes, sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps({"rounds": rounds, "notes": notes}, indent=2))
    return 0 if is_sound else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RunError as error:
        sys.exit(f"error: {error}")
