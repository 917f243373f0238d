#!/usr/bin/env python3
"""Measures embeddings a second against the batch window, in front of a running embedding server.

Each caller sends one short input, waits for it, and sends the next. Rounds take the windows in turn, so that
a change in the machine's speed falls on all of them. The method is in docs/embeddings.md.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import product
from pathlib import Path

from processes import cpu_seconds, serving

TEXT = "how why when river water stone bridge price order account open close find send small large old new"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as http://127.0.0.1:8000")
    parser.add_argument("--model", required=True)
    parser.add_argument("--engine-pid", type=int, required=True, help="to read its CPU time, on Linux")
    parser.add_argument("--windows", nargs="+", default=["off", "2ms", "5ms", "20ms"])
    parser.add_argument("--callers", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--words", type=int, default=8, help="in each input")
    parser.add_argument("--seconds", type=float, default=5.0, help="for each window in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--binary", default="target/release/tokenweir")
    return parser.parse_args()


@contextmanager
def gateway(arguments: argparse.Namespace, window: str) -> Iterator[str]:
    """Gives its address."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "weir.toml")
        config.write_text(f'embeddings.batch_window = "{window}"')
        flags = ["--upstream", arguments.engine, "--config", str(config), "--data-dir", folder]
        with serving(arguments.binary, *flags) as address:
            yield address


def call(arguments: argparse.Namespace, address: str, start: float) -> list[float]:
    """The seconds that each request took."""
    latencies = []
    with closing(HTTPConnection(address, timeout=60)) as connection:
        while (sent := time.monotonic()) < start + arguments.seconds:
            text = " ".join(random.choices(TEXT.split(), k=arguments.words))
            body = {"model": arguments.model, "input": text, "encoding_format": "base64"}
            connection.request(
                "POST", "/v1/embeddings", json.dumps(body).encode(), {"content-type": "application/json"}
            )
            reply = connection.getresponse()
            answer = reply.read()
            if reply.status != 200:
                raise SystemExit(f"{reply.status}: {answer!r}")
            latencies.append(time.monotonic() - sent)
    return latencies


def measure(arguments: argparse.Namespace, callers: int, window: str) -> tuple[float, float, float]:
    """Requests a second, their median milliseconds, and the engine's CPU milliseconds for each."""
    with gateway(arguments, window) as address, ThreadPoolExecutor(callers) as threads:
        start, cpu_before = time.monotonic(), cpu_seconds(arguments.engine_pid)
        calls = [threads.submit(call, arguments, address, start) for _ in range(callers)]
        latencies = [seconds for done in calls for seconds in done.result()]
        seconds, cpu = time.monotonic() - start, cpu_seconds(arguments.engine_pid) - cpu_before
    return len(latencies) / seconds, 1e3 * statistics.median(latencies), 1e3 * cpu / len(latencies)


def main() -> None:
    arguments = parse_arguments()
    rounds: dict[tuple[int, str], list[tuple[float, float, float]]] = {}
    for _, callers, window in product(range(arguments.rounds), arguments.callers, arguments.windows):
        rounds.setdefault((callers, window), []).append(measure(arguments, callers, window))
    print("callers, window, requests/s, median ms, engine CPU ms a request: the median round (and the range)")
    for (callers, window), runs in rounds.items():
        columns = zip(*runs, strict=True)
        figures = [f"{statistics.median(c):.1f} ({min(c):.1f} to {max(c):.1f})" for c in columns]
        print(callers, window, *figures, sep="\t")


if __name__ == "__main__":
    main()
