"""Sets medians side by side, and judges ours against the peers of the same run."""

from dataclasses import dataclass

from .contenders import ROUTERS

# By figure, and then by contender.
Medians = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Row:
    title: str
    target: float
    # The target is a multiple of the highest figure among these peers, or with none an absolute.
    against: tuple[str, ...] = ("nginx",)
    is_floor: bool = False

    def verdict(self, ours: float, figures: dict[str, float]) -> str:
        peer = max((name for name in self.against if name in figures), key=figures.__getitem__, default=None)
        if self.against and (peer is None or figures[peer] <= 0):
            return f"needs {' or '.join(self.against)}"
        value, unit = (ours / figures[peer], "x") if peer else (ours, "")
        is_met = value >= self.target if self.is_floor else value <= self.target
        ratio = f"{value:.2f}x {peer}, " if peer else ""
        bound = f"at {'least' if self.is_floor else 'most'} {self.target:g}{unit}"
        return f"{ratio}{bound}: {'met' if is_met else 'MISSED'}"


ROWS = {
    "request_cpu": Row("CPU a small request, us", 1.2),
    "requests": Row("Requests a second", 2.5, ROUTERS, is_floor=True),
    "added_p50": Row("Added latency p50, us", 1.15),
    "added_p99": Row("Added latency p99, us", 1.3),
    "event_cpu": Row("CPU a stream event, us", 1.1),
    "gap_p99": Row("p99 gap between events, 1,000 streams, ms", 1.3),
    "large_requests": Row("Turns a second with 256 KiB prompts", 0.7, is_floor=True),
    "stream_memory": Row("Memory an open stream, KiB", 18, ()),
    "idle": Row("Memory when idle, MiB", 30, ()),
}


def number(value: float | None) -> str:
    return "no figure" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def markdown(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = [[cell.ljust(width) for cell, width in zip(line, widths, strict=True)] for line in lines]
    padded.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def against_targets(trials: dict[str, Medians], names: list[str], ours: list[str]) -> str:
    lines = [["", *names, *(f"Target for {name}" for name in ours)]]
    for medians in trials.values():
        for key, figures in medians.items():
            row = ROWS[key]
            verdicts = [row.verdict(figures[name], figures) if name in figures else "MISSED" for name in ours]
            lines.append([row.title, *(number(figures.get(name)) for name in names), *verdicts])
    return markdown(lines)


def flatness(trials: dict[str, Medians], names: list[str]) -> str:
    """Each figure is also given as a multiple of that contender's in the first trial."""
    lines = [["", "While open", *names]]
    first = next(iter(trials.values()))
    for key, bases in first.items():
        for trial, medians in trials.items():
            cells = []
            for name in names:
                value, base = medians.get(key, {}).get(name), bases.get(name)
                ratio = f" ({value / base:.2f}x)" if value and base and medians is not first else ""
                cells.append(number(value) + ratio)
            lines.append([ROWS[key].title, trial, *cells])
    return markdown(lines)
