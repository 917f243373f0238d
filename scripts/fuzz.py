#!/usr/bin/env python3
"""Runs each cargo-fuzz target in fuzz/ for a bounded time, seeded from the captures and the manual."""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CAPTURES = ROOT / "testdata/captures"
TARGETS = sorted(path.stem for path in (ROOT / "fuzz/fuzz_targets").glob("*.rs"))
# In the order of Route::ALL. An input's last two bytes choose the route and the size of a read.
ROUTES = ["chat/completions", "completions", "responses", "messages", "embeddings", "rerank"]
MAX_INPUT_BYTES = 4096


def body_of(path: Path) -> bytes:
    head, _, body = path.read_bytes().partition(b"\r\n\r\n")
    return b"".join(body.split(b"\r\n")[1::2]) if b"chunked" in head else body


def seeds() -> Iterator[tuple[str, bytes]]:
    """Each with its target."""
    for line in (CAPTURES / "index.jsonl").read_text().splitlines():
        entry = json.loads(line)
        file, choice = CAPTURES / entry["file"], bytes([ROUTES.index(entry["route"].removeprefix("/v1/")), 7])
        yield "request", entry["request"].encode() + choice
        yield "stream" if entry["streamed"] else "body", body_of(file) + choice
        yield "http", file.read_bytes() + choice
    for file in [*CAPTURES.glob("*/models.http"), *CAPTURES.glob("*/version.http")]:
        yield "body", body_of(file) + b"\0\7"
    for file in CAPTURES.glob("*/metrics-*.http"):
        lines = re.findall(rb"^(?:vllm|llamacpp):(?!\w+_created).*\n", body_of(file), re.MULTILINE)
        yield from (("metrics", b"".join(lines[at : at + 32])) for at in range(0, len(lines), 16))
    for page in (ROOT / "docs").glob("*.md"):
        yield from (
            ("config", block) for block in re.findall(rb"```toml\n(.*?)```", page.read_bytes(), re.DOTALL)
        )
    for target, texts in json.loads((ROOT / "fuzz/seeds.json").read_text()).items():
        yield from ((target, text.encode()) for text in texts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)} [all]")
    parser.add_argument("--seconds", type=int, default=60, help="for each [60]")
    arguments = parser.parse_args()
    for target, seed in seeds():
        corpus = ROOT / "fuzz/corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    # The workspace forbids `unsafe`, so a sanitizer would add little, and stable Rust will do.
    build = ["--sanitizer", "none", "--debug-assertions", "--codegen-units", "16"]
    build += ["--features", "targets,libfuzzer-sys/link_libfuzzer"]
    limits = [f"-max_total_time={arguments.seconds}", f"-max_len={MAX_INPUT_BYTES}", "-timeout=10"]
    environment, failed = {**os.environ, "RUSTC_BOOTSTRAP": "1", "CARGO_PROFILE_RELEASE_LTO": "off"}, []
    for target in arguments.targets or TARGETS:
        command = ["cargo", "fuzz", "run", *build, target, "--", *limits, "-print_final_stats=1"]
        if subprocess.run(command, cwd=ROOT, env=environment).returncode:
            failed.append(target)
    print(f"FAILED: {', '.join(failed)}" if failed else "Nothing was found.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
