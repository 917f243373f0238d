"""Each trial loads a proxy in one way, and gives the figures of one or two rows."""

import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from processes import cpu_seconds

from .contenders import Proxy
from .rig import Plan, Rig, RunError, Score, family, pinned, resident_kib

Figures = dict[str, float]

WARM_UP_SECONDS = 0.5
SMALL = Plan(connections=64)
LARGE = Plan(connections=16, prompt_bytes=256 << 10, has_history=True)
# 1,000 a second on a schedule: a caller that waits for each reply would sample a stall only once.
PACED = Plan(connections=16, period_ms=16)
ENDLESS_TOKENS = 1_000_000
HELD_EVENTS_PER_SECOND = 10_000


def streams(count: int) -> Plan:
    return Plan(count, token_gap_ms=20, tokens=200)


def held(count: int) -> Plan:
    """Streams that stay open. More of them go slower, since no proxy relays 10,000 fast ones on a core."""
    return Plan(count, token_gap_ms=count * 1000 // HELD_EVENTS_PER_SECOND, tokens=ENDLESS_TOKENS)


@dataclass(frozen=True)
class Window:
    score: Score
    cpu_share: float
    resident_kib: int

    @property
    def rate(self) -> float:
        return self.score.count / self.score.seconds

    @property
    def cpu_us_each(self) -> float:
        return 1e6 * self.cpu_share / self.rate


@dataclass
class Trial:
    rig: Rig
    proxy: Proxy
    seconds: float
    perf_file: Path | None = None
    failures: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def watch(self, plan: Plan, address: str | None = None, beside: Plan | None = None) -> Window:
        """Scores `plan`, while the load `beside` it runs too."""
        with ExitStack() as stack:
            plans = [beside, plan] if beside else [plan]
            loads = [
                stack.enter_context(self.rig.load(address or self.proxy.address, each)) for each in plans
            ]
            if self.perf_file and not address:
                perf = ["perf", "record", "-g", "-o", str(self.perf_file), "-p", str(self.proxy.pid)]
                stack.enter_context(pinned(self.rig.core, perf, stderr=subprocess.DEVNULL))
            time.sleep(WARM_UP_SECONDS)
            pids = family(self.proxy.pid)
            for load in loads:
                load.begin()
            began, cpu_before = time.monotonic(), cpu_seconds(*pids)
            time.sleep(self.seconds)
            cpu_share = (cpu_seconds(*pids) - cpu_before) / (time.monotonic() - began)
            for load in loads:
                load.end()
            resident = resident_kib(self.proxy.pid)
            self.rig.finish_streams()
            scores = [load.score() for load in loads]
        for score in scores:
            for how, count in score.failures.items():
                self.failures[how] = self.failures.get(how, 0) + count
        if not scores[-1].count:
            raise RunError("no reply was whole")
        return Window(scores[-1], cpu_share, resident)

    def saturate(self, plan: Plan) -> Window:
        window = self.watch(plan)
        if window.cpu_share < 0.9:
            self.warnings.append(f"it used {window.cpu_share:.0%} of its core, so its CPU was not the limit")
        return window

    def stream(self, plan: Plan) -> Window:
        window = self.watch(plan)
        share = window.rate * plan.token_gap_ms / 1000 / plan.connections
        if share < 0.9:
            self.warnings.append(f"{plan.connections} streams gave {share:.0%} of the events due")
        return window

    def small(self) -> Figures:
        window = self.saturate(SMALL)
        return {"request_cpu": window.cpu_us_each, "requests": window.rate}

    def latency(self) -> Figures:
        direct, through = self.watch(PACED, self.rig.mock).score, self.watch(PACED).score
        return {"added_p50": through.p50_us - direct.p50_us, "added_p99": through.p99_us - direct.p99_us}

    def events(self) -> Figures:
        return {"event_cpu": self.stream(streams(250)).cpu_us_each}

    def gaps(self) -> Figures:
        return {"gap_p99": self.stream(streams(1000)).score.p99_us / 1000}

    def large(self) -> Figures:
        return {"large_requests": self.saturate(LARGE).rate}

    def memory(self) -> Figures:
        idle = resident_kib(self.proxy.pid)
        return {"stream_memory": (self.stream(held(1000)).resident_kib - idle) / 1000, "idle": idle / 1024}

    def among(self, count: int) -> Figures:
        """What things cost while `count` streams are open."""
        # Admission rightly takes streams this slow for overload, in any class that promises a speed.
        slow, small = (
            replace(plan, extra_headers="x-weir-class: batch\r\n") for plan in (held(count), SMALL)
        )
        idle, alone = resident_kib(self.proxy.pid), self.stream(slow)
        both = self.watch(small, beside=slow)
        return {
            "event_cpu": alone.cpu_us_each,
            "stream_memory": (alone.resident_kib - idle) / count,
            "request_cpu": both.cpu_us_each,
        }


TRIALS: dict[str, Callable[[Trial], Figures]] = {
    "small": Trial.small,
    "latency": Trial.latency,
    "events": Trial.events,
    "gaps": Trial.gaps,
    "large": Trial.large,
    "memory": Trial.memory,
}
