#!/usr/bin/env python3
"""Records a running engine under several loads, one ledger each, to score `whatif` on.

The loads take turns, so that a change in the machine's speed falls on all of them, and no two turns have the
same seed. Flags after `--` go to `tokenweir load`. The method is in docs/whatif.md.
"""

import argparse
import json
import subprocess
from pathlib import Path

from processes import serving


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as http://127.0.0.1:8000")
    parser.add_argument("folder", type=Path, help="gets the ledgers")
    parser.add_argument("--rates", nargs="+", required=True, help="requests a second, all below saturation")
    parser.add_argument("--duration", default="10s", help="of one turn, and no less than this")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1, help="of the first turn")
    parser.add_argument("--binary", default="target/release/tokenweir")
    parser.add_argument("load_flags", nargs="*")
    return parser.parse_intermixed_args()


def record(arguments: argparse.Namespace, rate: str, seed: int) -> None:
    ledger = arguments.folder / f"{rate}-a-second"
    ledger.mkdir(parents=True, exist_ok=True)
    traffic = ["--rate", rate, "--duration", arguments.duration, "--seed", str(seed)]
    with serving(arguments.binary, "--upstream", arguments.engine, "--data-dir", str(ledger)) as address:
        load = [arguments.binary, "load", f"http://{address}", "--json", *traffic, *arguments.load_flags]
        score = json.loads(subprocess.run(load, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{rate} a second: {score['outcomes']}", flush=True)


if __name__ == "__main__":
    given = parse_arguments()
    for number, each_rate in enumerate(given.rates * given.rounds):
        record(given, each_rate, given.seed + number)
