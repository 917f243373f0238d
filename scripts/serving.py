"""Runs a gateway for as long as a measurement needs it."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def serving(binary: str, *flags: str) -> Iterator[str]:
    """`tokenweir serve` on free ports of loopback. Gives its address."""
    command = [binary, "serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            addresses = (re.search(r"127\.0\.0\.1:\d+", line) for line in process.stdout or [])
            yield next(filter(None, addresses))[0]
        finally:
            process.terminate()
