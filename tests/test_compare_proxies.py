"""The benchmark runs, and gives no credit for a reply that a proxy has spoiled."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from proxies.rig import Plan, start_rig
from servers import TARGET, TOKENWEIR, program

RIG = TARGET / "debug" / "examples" / "rig"


def test_it_sets_us_beside_a_peer(tmp_path: Path) -> None:
    program("nginx")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    script, saved = Path(__file__).parent.parent / "scripts/compare_proxies.py", tmp_path / "figures.json"
    brief = ["--peers", "nginx", "--rows", "small", "--rounds", "1", "--seconds", "0.5", "--json", str(saved)]
    command = [sys.executable, str(script), "--binary", TOKENWEIR, "--rig", str(RIG), *brief]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    cpu = json.loads(saved.read_text())["rounds"]["small"]["request_cpu"]
    assert f"{cpu['tokenweir'][0] / cpu['nginx'][0]:.2f}x nginx, at most 1.2x" in done.stdout


@contextmanager
def spoiling_proxy(upstream: str, good: bytes, bad: bytes) -> Iterator[str]:
    """Relays one connection, with `bad` in place of `good` in both directions."""

    def relay(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data.replace(good, bad))

    def serve() -> None:
        host, port = upstream.split(":")
        with listener, listener.accept()[0] as client, socket.create_connection((host, int(port))) as mock:
            threading.Thread(target=relay, args=(mock, client), daemon=True).start()
            relay(client, mock)

    listener = socket.create_server(("127.0.0.1", 0))
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    threading.Thread(target=serve, daemon=True).start()
    yield address


@pytest.mark.parametrize(
    ("good", "bad"),
    [(b"weir", b"weir"), (b" word", b" lost"), (b"[DONE]", b"[GONE]"), (b"@@0", b"@@9")],
    ids=["unspoiled", "tokens lost", "no end", "another's answer"],
)
def test_only_whole_replies_count(good: bytes, bad: bytes) -> None:
    with (
        start_rig(RIG, min(os.sched_getaffinity(0))) as rig,
        spoiling_proxy(rig.mock, good, bad) as proxy,
        rig.load(proxy, Plan(connections=1, token_gap_ms=5, tokens=1_000_000)) as load,
    ):
        load.begin()
        time.sleep(0.5)
        load.end()
        rig.finish_streams()
        score = load.score()
    expected = (True, {}) if good == bad else (False, {"not the whole answer": 1})
    assert (score.count > 0, score.failures) == expected
