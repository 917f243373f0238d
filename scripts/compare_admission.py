#!/usr/bin/env python3
"""Compares untuned tokenweir with HAProxy at several `maxconn` values, in front of a running engine.

Every front gets the same seeded load, and tokenweir starts each run with nothing learned. Arguments after
`--` go to `tokenweir load`, and name the workload. The method is in docs/benchmarks.md.
"""

import argparse
import json
import re
import socket
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from processes import free_port, running

OVERLOAD = 1.33
CHAT_IN_FLOOD = 0.4
BATCH_IN_FLOOD = 2.0
QUEUE_SHARE_OF_TTFT = 0.6
FLEET_GATEWAYS = 3
# Throughput is read from the engine's own counters, once it has had this share of the run to fill.
FILLING_SHARE = 0.25
TOKEN_COUNTERS = "prompt_tokens_total|generation_tokens_total|tokens_predicted_total"
BUSY_GAUGES = "num_requests_running|num_requests_waiting|requests_processing|requests_deferred"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as http://127.0.0.1:8000")
    parser.add_argument("--capacity", type=float, required=True, help="its saturated requests a second")
    parser.add_argument(
        "--fronts", required=True, help="tokenweir, fleet (three of it), none and caps: tokenweir,16"
    )
    parser.add_argument("--scenario", choices=["overload", "flood", "unstreamed-flood"], default="overload")
    parser.add_argument("--ttft", type=float, default=2.0, help="seconds")
    parser.add_argument("--min-tokens-per-second", type=float, default=10.0)
    parser.add_argument("--seconds", type=float, default=120.0)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--binary", default="target/release/tokenweir")
    parser.add_argument("--keep", type=Path, help="keep tokenweir's ledger in this new folder")
    parser.add_argument("load_flags", nargs="*")
    return parser.parse_intermixed_args()


def engine_sum(engine: str, names: str) -> float:
    with urllib.request.urlopen(f"{engine}/metrics", timeout=60) as reply:
        values = re.findall(rf"^\w+:(?:{names})(?:{{.*}})? (\S+)$", reply.read().decode(), re.MULTILINE)
    if not values:
        sys.exit(f"{engine}/metrics has none of {names}")
    return sum(map(float, values))


def wait_until_idle(engine: str) -> None:
    deadline = time.monotonic() + 300
    while engine_sum(engine, BUSY_GAUGES) > 0:
        if time.monotonic() > deadline:
            sys.exit(f"{engine} is busy with other work")
        time.sleep(2)


def stolen_seconds() -> float:
    """Time that the hypervisor gave to others. A run with much of it is not worth keeping."""
    return int(Path("/proc/stat").read_text().split()[8]) / 100


def tokenweir_command(arguments: argparse.Namespace, port: int, folder: Path, keys: str = "") -> list[str]:
    config = folder / f"{port}.toml"
    config.write_text(
        f'{keys}\n[classes.interactive]\nttft = "{round(arguments.ttft * 1000)}ms"\n'
        f"min_tokens_per_second = {arguments.min_tokens_per_second}\n"
    )
    addresses = ["--upstream", arguments.engine, "--listen", f"127.0.0.1:{port}", "--admin", "127.0.0.1:0"]
    files = ["--config", str(config), "--data-dir", str(arguments.keep or folder / str(port))]
    return [arguments.binary, "serve", *addresses, *files]


def haproxy_command(arguments: argparse.Namespace, cap: int, port: int, folder: Path) -> list[str]:
    config = folder / "haproxy.cfg"
    config.write_text(f"""
listen engine
    mode http
    bind 127.0.0.1:{port}
    option abortonclose
    option http-no-delay
    option http-server-close
    timeout connect 5s
    timeout client 10m
    timeout server 10m
    timeout queue {round(QUEUE_SHARE_OF_TTFT * arguments.ttft * 1000)}ms
    http-request set-priority-class int(-1) if {{ hdr(x-weir-class) interactive }}
    server engine {urlsplit(arguments.engine).netloc} maxconn {cap}
""")
    return ["haproxy", "-db", "-f", str(config)]


def start_fleet(stack: ExitStack, arguments: argparse.Namespace, port: int, folder: Path) -> None:
    """Gateways that share a Redis, behind a balancer that gives them requests in turn."""
    if arguments.keep:
        sys.exit("--keep takes the ledger of one gateway, not of a fleet")
    redis, ports = free_port(), [free_port() for _ in range(FLEET_GATEWAYS)]
    stack.enter_context(running(["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""]))
    for each in ports:
        keys = f'fleet.redis = "redis://127.0.0.1:{redis}"'
        stack.enter_context(running(tokenweir_command(arguments, each, folder, keys)))
    time.sleep(2)
    servers = "".join(f"server g{each} 127.0.0.1:{each}\n" for each in ports)
    config = folder / "haproxy.cfg"
    config.write_text(f"listen fleet\nmode http\nbind 127.0.0.1:{port}\noption http-no-delay\n{servers}")
    stack.enter_context(running(["haproxy", "-db", "-f", str(config)]))


def start_front(stack: ExitStack, arguments: argparse.Namespace, front: str) -> str:
    if front == "none":
        return str(arguments.engine)
    port, folder = free_port(), Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if front == "tokenweir":
        stack.enter_context(running(tokenweir_command(arguments, port, folder)))
    elif front == "fleet":
        start_fleet(stack, arguments, port, folder)
    else:
        stack.enter_context(running(haproxy_command(arguments, int(front), port, folder)))
    for _ in range(100):
        time.sleep(0.1)
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return f"http://127.0.0.1:{port}"
    sys.exit(f"the front {front} did not start")


def load_command(arguments: argparse.Namespace, url: str, name: str, load: float, seed: int) -> list[str]:
    traffic = ["--rate", f"{load * arguments.capacity}", "--duration", f"{round(arguments.seconds)}s"]
    objective = ["--ttft", f"{round(arguments.ttft * 1000)}ms"]
    objective += ["--min-tokens-per-second", str(arguments.min_tokens_per_second)]
    who = ["--class", name, "--tenant", name, "--seed", str(seed)]
    return [arguments.binary, "load", url, "--json", *traffic, *objective, *who, *arguments.load_flags]


def measure(arguments: argparse.Namespace, front: str) -> tuple[Any, float]:
    """The chat's report, and the engine's tokens a second."""
    with ExitStack() as stack:
        url = start_front(stack, arguments, front)
        load = OVERLOAD if arguments.scenario == "overload" else CHAT_IN_FLOOD
        chat = stack.enter_context(running(load_command(arguments, url, "interactive", load, arguments.seed)))
        if arguments.scenario != "overload":
            batch = load_command(arguments, url, "batch", BATCH_IN_FLOOD, arguments.seed + 100)
            stack.enter_context(running(batch + ["--no-stream"] * (arguments.scenario == "unstreamed-flood")))
        readings = []
        for share in [FILLING_SHARE, 1 - FILLING_SHARE]:
            time.sleep(share * arguments.seconds)
            readings.append((engine_sum(arguments.engine, TOKEN_COUNTERS), time.monotonic()))
        (first_tokens, first_at), (last_tokens, last_at) = readings
        report = json.loads(chat.communicate()[0])
    return report, (last_tokens - first_tokens) / (last_at - first_at)


def main() -> None:
    arguments = parse_arguments()
    print("front       requests  tokens  p99 TTFT  median speed  engine tokens/s  stolen")
    for front in arguments.fronts.split(","):
        wait_until_idle(arguments.engine)
        stolen_before = stolen_seconds()
        report, tokens_per_second = measure(arguments, front)
        print(
            f"{front:10} {report['requests_within_objective']:8.1%} {report['tokens_within_objective']:8.1%}"
            f" {report['ttft_ms']['p99'] / 1000:7.2f} s {1000 / report['tpot_ms']['p50']:9.1f} t/s"
            f" {tokens_per_second:16.0f} {stolen_seconds() - stolen_before:5.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
