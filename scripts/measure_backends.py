#!/usr/bin/env python3
"""What one gateway spends for each number of backends. The figures are in docs/measurements.md.

HAProxy gives one mock engine a port for each backend, so every scrape is a real page of vLLM's metrics.
"""

import argparse
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from processes import cpu_seconds, free_port
from proxies.rig import Plan, Rig, pinned, resident_kib, start_rig

# Below the ports that the system hands out.
FIRST_PORT = 21_000
SETTLING_SECONDS = 4
SECONDS = 6
LOAD = Plan(connections=16, period_ms=32)


def cores_used(pid: int) -> float:
    began, before = time.monotonic(), cpu_seconds(pid)
    time.sleep(SECONDS)
    return (cpu_seconds(pid) - before) / (time.monotonic() - began)


def measure(binary: str, rig: Rig, backends: int) -> str:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ports = range(FIRST_PORT, FIRST_PORT + backends)
        config = folder / "haproxy.cfg"
        config.write_text(f"listen all\nbind 127.0.0.1:{ports[0]}-{ports[-1]}\nserver mock {rig.mock}\n")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        stack.enter_context(pinned(rig.core, ["haproxy", "-db", "-n", "5000", "-f", str(config)], **quiet))
        address = f"127.0.0.1:{free_port()}"
        flags = ["--upstream", ",".join(f"127.0.0.1:{port}" for port in ports), "--data-dir", str(folder)]
        command = [binary, "serve", *flags, "--listen", address, "--admin", "127.0.0.1:0"]
        gateway = stack.enter_context(pinned(0, command, **quiet))
        time.sleep(SETTLING_SECONDS)
        idle = cores_used(gateway.pid)
        with rig.load(address, LOAD) as load:
            load.begin()
            busy = cores_used(gateway.pid)
            load.end()
            score = load.score()
        micros = 1e6 * (busy - idle) * score.seconds / score.count
        return f"{backends:8} {idle:10.3f} {micros:12.0f} {resident_kib(gateway.pid) / 1024:5.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/tokenweir")
    parser.add_argument("--rig", type=Path, default=Path("target/release/examples/rig"))
    parser.add_argument("--backends", default="1,50,250,1000")
    arguments = parser.parse_args()
    print("backends idle cores us a request   MiB")
    with start_rig(arguments.rig, 1) as rig:
        for backends in arguments.backends.split(","):
            print(measure(arguments.binary, rig, int(backends)), flush=True)


if __name__ == "__main__":
    main()
