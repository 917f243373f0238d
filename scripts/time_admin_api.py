#!/usr/bin/env python3
"""Times the dashboard's calls for each range and several filters, and prints the slowest of each kind.

The filters fit the traffic of `cargo bench -p weir-ledger -- fill`. Each range ends at the newest request.
Each call is made twice, since the first may have to read the disk.
"""

import argparse
import json
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

SPANS = [300, 900, 3600, 6 * 3600, 86_400, 30 * 86_400]
STEPS = [2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 86_400]
FILTERS = [
    "",
    "tenant=tenant-0",
    "backend=10.0.0.1:8000",
    "user=user-9000",
    "tag:app=app-0",
    "tag:app=app-0&tenant=tenant-1&outcome=complete&output_length=128-1024",
    "attempt=1",
]


def get(api: str, path: str) -> dict[str, Any]:
    try:
        with urllib.request.urlopen(f"{api}/{path}") as answer:
            return dict(json.load(answer))
    except urllib.error.HTTPError as refusal:
        if b"has no requests" not in refusal.read():
            raise
        return {}


def calls(api: str) -> Iterator[tuple[str, str]]:
    first, last = (get(api, f"requests?order={end}&limit=1")["requests"][0] for end in ["oldest", "newest"])
    start, end = (datetime.fromisoformat(record["arrived_at"]) for record in [first, last])
    yield "why", f"why/{first['id']}"
    for span in sorted({min(timedelta(seconds=seconds), end - start) for seconds in SPANS}):
        during = urllib.parse.urlencode({"from": (end - span).isoformat(), "to": end.isoformat()})
        middle = urllib.parse.quote((end - span / 2).isoformat())
        step = next(step for step in STEPS if span.total_seconds() / step <= 100)
        yield "samples", f"samples?{during}"
        yield "events", f"events?{during}"
        for filters in FILTERS:
            selected = f"{during}&{filters}"
            yield "report by time", f"report?{selected}&by=time&step={step}s"
            yield "report by tenant", f"report?{selected}&by=tenant&limit=50"
            yield "doctor", f"doctor?{selected}"
            yield "compare", f"compare?{selected}&at={middle}&window=400d"
            yield "newest requests", f"requests?{selected}&limit=300"
            yield "slowest requests", f"requests?{selected}&order=slowest"


def milliseconds(api: str, path: str) -> float:
    started = time.perf_counter()
    get(api, path)
    return (time.perf_counter() - started) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("admin", help="such as http://127.0.0.1:8401")
    api, times = f"{parser.parse_args().admin}/api/v1", defaultdict(list)
    for kind, path in calls(api):
        first = milliseconds(api, path)
        times[kind].append((milliseconds(api, path), first, path))
    for kind, timed in times.items():
        median, (slowest, _, path) = sorted(timed)[len(timed) // 2][0], max(timed)
        first = max(first for _, first, _ in timed)
        print(f"{kind:17} median {median:4.0f} ms, slowest {slowest:4.0f}, at first {first:4.0f}: {path}")


if __name__ == "__main__":
    main()
