#!/usr/bin/env python3
"""Gives the `tokenweir` on PATH its everyday work, so that `maturin build --pgo` learns which code is hot.

The compiler takes whatever is not run here for cold, and makes it small rather than fast.
"""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from processes import free_port, running, serving

BINARY = "tokenweir"
SECONDS = 8
# The engine and the load are this binary too, and would drown the gateway's profile in theirs.
UNCOUNTED = ["env", f"LLVM_PROFILE_FILE={os.devnull}"]
SHORT = "--prompt-scale 0.25 --output-scale 0.05"
MIXES = [
    [f"--workload chat --rate 1000 --no-stream {SHORT}", f"--workload code --rate 200 {SHORT}"],
    ["--workload chat --rate 60 --class interactive --tenant a", "--workload batch --rate 30 --class batch"],
    ["--workload agents --rate 10", "--workload embeddings --rate 300"],
]
QUESTIONS = ["report", "report --by tenant", "doctor", "whatif --load 1.5 --profile a100", "export"]


@contextmanager
def engine(launcher: list[str], speed: int) -> Iterator[str]:
    address = f"127.0.0.1:{free_port()}"
    with running([*launcher, BINARY, "sim-engine", "--listen", address, "--speed", str(speed)]) as process:
        next(iter(process.stdout or []))
        yield address
        # It writes its profile only if it ends by itself.
        process.send_signal(signal.SIGINT)
        process.wait()


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """For the processes that start meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def relay(mix: list[str], ledger: str, speed: int, cores: int, launcher: list[str]) -> None:
    with ExitStack() as stack:
        upstream = stack.enter_context(engine(launcher, speed))
        with on_cores(cores):
            gateway = stack.enter_context(serving(BINARY, "--upstream", upstream, "--data-dir", ledger))
        load = [*launcher, BINARY, "load", gateway, "--duration", f"{SECONDS}s", "--model", "sim"]
        for sender in [stack.enter_context(running([*load, *flags.split()])) for flags in mix]:
            sender.communicate()
            if sender.returncode:
                raise SystemExit(f"no request was answered whole: {sender.args!r}")


def main() -> None:
    with tempfile.TemporaryDirectory() as ledger:
        # On one core the gateway has another runtime.
        for cores in (1, 2):
            for mix in MIXES:
                relay(mix, ledger, 100, cores, UNCOUNTED)
    with tempfile.TemporaryDirectory() as ledger:
        # A queue forms at this speed.
        relay(MIXES[1], ledger, 4, 2, [])
        for question in QUESTIONS:
            command = [BINARY, *question.split(), "--data-dir", ledger]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    main()
