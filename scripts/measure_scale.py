#!/usr/bin/env python3
"""Measures what many keys, many sessions and many waiting turns cost. The method is in docs/speed.md."""

import argparse
import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import Request

from processes import free_port, running
from proxies import contenders
from proxies.contenders import Proxy
from proxies.rig import Plan, Rig, allow_streams, fetch, resident_kib, start_rig
from proxies.trials import SMALL, Trial

ROUNDS = 7
TURNS = Plan(connections=16, prompt_bytes=32 << 10, has_history=True)
WAITING_TURNS = 1000
TURN_BYTES = 1 << 20


def admin(proxy: Proxy, path: str, body: dict[str, str]) -> dict[str, Any]:
    data = json.dumps(body).encode()
    request = Request(f"http://{proxy.admin}/api/v1/{path}", data, {"content-type": "application/json"})
    with fetch(request, timeout=30) as reply:
        return dict(json.load(reply))


def with_keys(proxy: Proxy, count: int) -> Plan:
    for number in range(count):
        made = admin(proxy, "keys", {"tenant": f"team-{number % 100}", "name": f"person-{number}"})
    return replace(SMALL, extra_headers=f"authorization: Bearer {made['key']}\r\n")


def with_sessions(_: Proxy, count: int) -> Plan:
    return replace(TURNS, connections=count)


def compare(rig: Rig, proxies: list[Proxy], counts: list[int], set_up: Callable[[Proxy, int], Plan]) -> str:
    plans = [set_up(proxy, count) for proxy, count in zip(proxies, counts, strict=True)]
    trials = [Trial(rig, proxy, 1.5) for proxy in proxies]
    rounds = [
        [trial.watch(plan).cpu_us_each for trial, plan in zip(trials, plans, strict=True)]
        for _ in range(ROUNDS)
    ]
    failures = sum(sum(trial.failures.values()) for trial in trials)
    few, many = (median(each) for each in zip(*rounds, strict=True))
    ratio = median(second / first for first, second in rounds)
    return f"{few:.1f} us with {counts[0]}, {many:.1f} us with {counts[1]}: {ratio:.2f}x; {failures} failed"


def waiting_turns(binary: Path, core: int) -> str:
    """A simulated engine reads the first for a long time, and the rest wait."""
    engine = f"127.0.0.1:{free_port()}"
    flags = [
        "--listen",
        engine,
        "--model",
        "smollm2",
        "--context-tokens",
        "1000000",
        "--kv-tokens",
        "2000000",
    ]
    contender = contenders.tokenweir("tokenweir", binary, None)
    with (
        running([str(binary), "sim-engine", *flags]),
        contenders.start(contender, core, engine, 0) as proxy,
        ExitStack() as connections,
    ):
        host, port = proxy.address.split(":")
        before, answered = resident_kib(proxy.pid), 0
        opened = []
        for number in range(WAITING_TURNS):
            history = [
                {"role": role, "content": f"{number} {turn} ".ljust(TURN_BYTES // 128, "x")}
                for turn in range(64)
                for role in ("assistant", "user")
            ]
            body = json.dumps({"model": "smollm2", "messages": history, "max_tokens": 4000}).encode()
            head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: {host}\r\ncontent-length: {len(body)}\r\n"
            opened.append(connections.enter_context(socket.create_connection((host, int(port)), 30)))
            opened[-1].sendall(f"{head}content-type: application/json\r\n\r\n".encode() + body)
        time.sleep(1)
        share = (resident_kib(proxy.pid) - before) * 1024 / (WAITING_TURNS * len(body))
        for connection in opened:
            connection.setblocking(False)
            with suppress(BlockingIOError):
                answered += bool(connection.recv(1))
    return f"{share:.2f}x their bytes; {answered} of {WAITING_TURNS} were answered or refused meanwhile"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/tokenweir"))
    parser.add_argument("--rig", type=Path, default=Path("target/release/examples/rig"))
    arguments = parser.parse_args()
    allow_streams(WAITING_TURNS)
    *_, proxy_core = cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[0]})
    with start_rig(arguments.rig, cores[0]) as rig:
        ours = contenders.tokenweir("tokenweir", arguments.binary, None)
        for name, contender, counts, set_up in [
            ("Keys", ours, [1, 10_000], with_keys),
            ("Sessions", ours, [36, 360], with_sessions),
            # It knows no sessions, so this is what the connections and their bytes cost.
            ("Sessions through nginx", contenders.peer("nginx"), [36, 360], with_sessions),
        ]:
            with (
                contenders.start(contender, proxy_core, rig.mock, WAITING_TURNS) as one,
                contenders.start(contender, proxy_core, rig.mock, WAITING_TURNS) as other,
            ):
                print(f"{name}, CPU a request: {compare(rig, [one, other], counts, set_up)}", flush=True)
    print(f"Waiting turns of 1 MiB: {waiting_turns(arguments.binary, proxy_core)}")


if __name__ == "__main__":
    main()
