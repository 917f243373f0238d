"""Runs programs on loopback for as long as a measurement needs them."""

import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def cpu_seconds(*pids: int) -> float:
    """User and system time, of threads that have ended too. The id is that of clock_getcpuclockid(3)."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(binary: str, *flags: str) -> Iterator[str]:
    """`tokenweir serve` on free ports. Gives its address."""
    with running([binary, "serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", *flags]) as process:
        for line in process.stdout or []:
            if address := re.search(r"127\.0\.0\.1:\d+", line):
                yield address[0]
                return
        raise SystemExit(f"`{binary} serve {' '.join(flags)}` did not start")
