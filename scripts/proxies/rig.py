"""Pins processes to cores, reads what they use, and drives the mock and the load of crates/rig."""

import json
import os
import resource
import signal
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

# Loopback only, whatever HTTP_PROXY says.
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
SPARE_DESCRIPTORS = 200


class RunError(Exception):
    """A measurement that could not be taken."""


@contextmanager
def pinned(
    core: int,
    command: list[str],
    grace_seconds: float = 30,
    **options: Any,  # noqa: ANN401
) -> Iterator[subprocess.Popen[str]]:
    """Runs a command on one core, and in the end stops it and its children."""
    taskset = ["taskset", "--cpu-list", str(core)]
    with subprocess.Popen([*taskset, *command], text=True, process_group=0, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace_seconds)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def family(pid: int) -> list[int]:
    """A process and all its descendants."""
    pids = [pid]
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in (task / "children").read_text().split():
                pids += family(int(child))
    return pids


def allow_streams(wanted: int) -> int:
    """How many a proxy can hold, at two descriptors each."""
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return min(wanted, (limit - SPARE_DESCRIPTORS) // 2)


def resident_kib(pid: int) -> int:
    pages = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in family(pid))
    return sum(int(page.split("Rss:")[1].split()[0]) for page in pages)


@dataclass(frozen=True)
class Plan:
    """As in crates/rig/src/load.rs."""

    connections: int
    prompt_bytes: int = 1024
    has_history: bool = False
    token_gap_ms: int = 0
    tokens: int = 0
    period_ms: int = 0
    extra_headers: str = ""


@dataclass(frozen=True)
class Score:
    seconds: float
    count: int
    p50_us: float
    p99_us: float
    failures: dict[str, int]


class Load:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin
        assert process.stdout
        self.input: IO[str] = process.stdin
        self.output: IO[str] = process.stdout
        self.read()

    def read(self) -> str:
        if line := self.output.readline():
            return line
        raise RunError("the load has died")

    def begin(self) -> None:
        print(file=self.input, flush=True)

    def end(self) -> None:
        self.begin()
        self.read()

    def score(self) -> Score:
        """Waits for the replies under way."""
        return Score(**json.loads(self.read()))


@dataclass(frozen=True)
class Rig:
    program: Path
    core: int
    mock: str

    @contextmanager
    def load(self, address: str, plan: Plan) -> Iterator[Load]:
        """Yields once every connection has had an answer begin."""
        command = [str(self.program), "load", json.dumps({"address": address, **asdict(plan)})]
        with pinned(self.core, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield Load(process)

    def finish_streams(self) -> None:
        fetch(f"http://{self.mock}/finish", timeout=30).close()


@contextmanager
def start_rig(program: Path, core: int) -> Iterator[Rig]:
    with pinned(core, [str(program), "mock"], stdout=subprocess.PIPE) as mock:
        assert mock.stdout
        if not (address := mock.stdout.readline().strip()):
            raise RunError(f"{program} did not start")
        yield Rig(program, core, address)
