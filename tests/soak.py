"""The chaos run for a long time, with the gateway's memory, descriptors and series watched for growth."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

from chaos.run import Chaos
from servers import Gateway, Servers, fetch

QUARTERS = 4
SAMPLES = 240
# Less than this over half a run is the allocator's jitter.
LEAST_GROWTH = 1.005


def series_of(gateway: Gateway) -> set[str]:
    lines = fetch(f"{gateway.admin}/metrics").splitlines()
    return {line.rsplit(" ", 1)[0] for line in lines if not line.startswith("#")}


def sample(gateway: Gateway, series: set[str]) -> dict[str, float]:
    return {
        "memory_mib": gateway.memory_mib("VmRSS"),
        "descriptors": len(os.listdir(f"/proc/{gateway.process.pid}/fd")),
        "series": len(series),
    }


def is_rising(values: list[float]) -> bool:
    """Caches and label sets fill in the first half. In the second, is each late part above all early ones?"""
    half = values[len(values) // 2 :]
    size = len(half) // 8
    medians = [statistics.median(half[at * size : (at + 1) * size]) for at in range(8)]
    return min(medians[4:]) > max(medians[:4]) and medians[-1] > LEAST_GROWTH * medians[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rest", type=float, default=0.5, help="a client's mean seconds between requests")
    args = parser.parse_args()
    samples, first_seen = [], {}
    with tempfile.TemporaryDirectory() as folder, closing(Servers(Path(folder))) as servers:
        chaos = Chaos(servers, args.seed)
        with ThreadPoolExecutor() as threads:
            start, playing = time.monotonic(), threads.submit(chaos.play, args.minutes * 60, args.rest)
            while not wait([playing], args.minutes * 60 / SAMPLES).done:
                series = series_of(chaos.gateway)
                first_seen = dict.fromkeys(series, len(samples)) | first_seen
                samples.append(sample(chaos.gateway, series))
            playing.result()
        endings = chaos.settle()
    seconds = time.monotonic() - start
    print(
        f"{endings.total()} requests and {chaos.faults_played} faults in {seconds:.0f} s, and the books agree"
    )
    print(dict(endings.most_common()))
    size, grown = len(samples) // QUARTERS, []
    for name in samples[0]:
        values = [each[name] for each in samples]
        medians = [statistics.median(values[at * size : (at + 1) * size]) for at in range(QUARTERS)]
        print(
            f"{name}, median by quarter:",
            *(f"{median:.1f}" for median in medians),
            f"(peak {max(values):.1f})",
        )
        grown += [name] * is_rising(values)
    if "series" in grown:
        late = sorted(name for name, at in first_seen.items() if at >= len(samples) // 2)
        print(
            "first seen in the second half:", *(name for name in late if "_bucket{" not in name), sep="\n  "
        )
    print(f"grew: {', '.join(grown)}" if grown else "flat")
    return bool(grown)


if __name__ == "__main__":
    sys.exit(main())
