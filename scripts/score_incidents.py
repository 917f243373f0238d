#!/usr/bin/env python3
"""Scores the doctor, the blame and the remedies on what stage_incidents.py has left.

The criteria are in docs/doctor.md.
"""

import argparse
import json
import math
import subprocess
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

WIDTHS = (1, 2, 5, 10)
Span = tuple[datetime, datetime]


class Run:
    def __init__(self, binary: str, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.truth = json.loads((folder / "truth.json").read_text())
        self.began, start, end = (
            datetime.fromisoformat(self.truth[key]) for key in ("run_from", "incident_from", "incident_to")
        )
        self.incident = start, end

    def ask(self, command: str, span: Span, *flags: str) -> str:
        times = ["--from", span[0].isoformat(), "--to", span[1].isoformat()]
        data = ["--data-dir", str(self.folder / "data")]
        return subprocess.check_output([self.binary, command, *times, *data, *flags], text=True)

    def doctor(self, width: int, *flags: str) -> Any:  # noqa: ANN401
        start, end = self.incident
        margin = (end - start) * (width - 1) / 2
        return json.loads(self.ask("doctor", (start - margin, end + margin), "--json", *flags))

    def most_blamed(self) -> str | None:
        report = json.loads(self.ask("report", self.incident, "--json", "--tenant", self.truth["victim"]))
        blamed = report["slowed_by" if self.truth["harm"] == "decoding" else "waited_behind"]
        return str(blamed[0]["tenant"]) if blamed else None

    def outlook(self, offsets: list[timedelta], harmed: list[Any]) -> tuple[float, float]:
        """The share of these callers' requests within objective, and their p95 in ms."""
        lines = self.ask("export", (self.began + offsets[0], self.began + offsets[1])).splitlines()
        rows = [r for r in map(json.loads, lines) if {"tenant": r["tenant"], "class": r["class"]} in harmed]
        # As in a replay, leaving an answer that began in time misses no objective.
        rows = [r for r in rows if r["outcome"] != "client_gone" or not r["ttft_ms"] or r["first_token_late"]]
        times = sorted(r["total_ms"] for r in rows if r["outcome"] in ("complete", "truncated")) or [math.inf]
        share = sum(r["within_objective"] is True for r in rows) / len(rows)
        return share, times[math.ceil(0.95 * len(times)) - 1]


def score_causes(run: Run) -> dict[str, bool]:
    findings = [run.doctor(width, "--no-replay")["findings"] for width in WIDTHS]
    firsts = [f"{found[0]['id']}/{found[0]['variant']}" if found else "nothing" for found in findings]
    names = {name for cause in run.truth["causes"] for name in cause}
    print(" ", *dict.fromkeys(firsts), "for", "|".join(sorted(names)) or "health", end="")
    if not names:
        return {"silent on a healthy run": not any(findings)}
    scores = {
        "true cause first": firsts[0].split("/")[0] in names,
        "same verdict over every range": len(set(firsts)) == 1,
    }
    if run.truth["culprit"] and run.truth["harm"] in ("waiting", "decoding"):
        scores["tenant to blame first"] = run.most_blamed() == run.truth["culprit"]
    return scores


def score_remedy(run: Run, arguments: argparse.Namespace) -> dict[str, bool]:
    diagnosis = run.doctor(WIDTHS[-1])
    advice = diagnosis["advice"]
    if not advice:
        return {}
    if not advice["remedies"]:
        print(";", advice["declined"] or "nothing helps", end="")
        return {"has a remedy with its effect": False}
    top = advice["remedies"][0]
    config = f"replicas = {top['replicas']}" if top["replicas"] else top["config"]
    print(";", " ".join(config.split()), end="")
    arguments.remedies.mkdir(parents=True, exist_ok=True)
    (arguments.remedies / f"{run.folder.name}.toml").write_text(config + "\n")
    scores = {"has a remedy with its effect": True}
    if arguments.rerun and (arguments.rerun / run.folder.name / "truth.json").is_file():
        judged = diagnosis["incident"] or diagnosis["range"]
        offsets = [datetime.fromisoformat(judged[end]) - run.began for end in ("from", "to")]
        rerun = Run(run.binary, arguments.rerun / run.folder.name)
        (before, p95_before), (after, p95) = (it.outlook(offsets, diagnosis["harmed"]) for it in (run, rerun))
        predicted = top["predicted"]["within_objective_share"]
        print(f"; {before:.0%} to {after:.0%} (predicted {predicted:.0%}),", end=" ")
        print(f"p95 {p95_before:.0f} to {p95:.0f} ms ({top['predicted']['p95_total_ms']:.0f})", end="")
        scores["top remedy helps"] = after >= before + 0.05 or (after >= before and p95 <= 0.8 * p95_before)
        scores["its share is within 10 points"] = abs(after - predicted) <= 0.1
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--binary", default="target/release/tokenweir")
    parser.add_argument("--remedies", type=Path, help="gets each top remedy, for --extra-config")
    parser.add_argument("--rerun", type=Path, help="the same incidents, staged with those remedies")
    arguments = parser.parse_args()
    totals: dict[str, list[bool]] = {}
    for truth in sorted(arguments.runs.glob("*/truth.json")):
        run = Run(arguments.binary, truth.parent)
        print(run.folder.name, end="")
        scores = score_causes(run) | (score_remedy(run, arguments) if arguments.remedies else {})
        print("".join(f"  MISS: {name}" for name, is_met in scores.items() if not is_met), flush=True)
        for name, is_met in scores.items():
            totals.setdefault(name, []).append(is_met)
    for name, results in totals.items():
        print(f"{name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
