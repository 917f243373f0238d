#!/usr/bin/env python3
"""Installs the last commit as a wheel and by `cargo install --git`, and runs each one's demo and dashboard.

It also gives the files in deploy/ to their own validators. It builds twice, so scripts/test leaves it out.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from proxies.rig import fetch

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ["maturin==1.16.0", "kubernetes-validate==1.37.0"]
PATIENCE_SECONDS = 300


def run(*command: str | Path, cwd: Path | None = None) -> None:
    print("$", *command, flush=True)
    if subprocess.run(command, cwd=cwd).returncode:
        sys.exit(f"FAILED: {command[0]}")


def require(holds: object, what: str) -> None:
    print("ok:" if holds else "FAILED:", what, flush=True)
    if not holds:
        sys.exit(1)


def environment(folder: Path, *packages: str | Path) -> Path:
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", "--no-compile", *packages)
    return folder / "bin"


def forget_our_crates() -> None:
    """Cargo would take the last build of them for up to date, whatever source it came from."""
    for crate in ("weir-*", "tokenweir-*"):
        for fingerprint in Path(os.environ["CARGO_TARGET_DIR"]).glob(f"*/.fingerprint/{crate}"):
            shutil.rmtree(fingerprint)


def install_wheel(work: Path, tools: Path, profile: str) -> Path:
    """The wheel is built from the source distribution, so that both are checked."""
    run("git", "clone", "--quiet", ROOT, work / "clone")
    forget_our_crates()
    build = ["build", "--sdist", "--profile", profile, "--out", str(work / "dist")]
    run(tools / "maturin", *build, cwd=work / "clone")
    [wheel] = (work / "dist").glob("*.whl")
    require("-py3-none-manylinux" in wheel.name, f"{wheel.name} is a manylinux wheel for any Python")
    return environment(work / "wheel", "--no-index", wheel) / "tokenweir"


def install_from_git(work: Path, profile: str) -> Path:
    forget_our_crates()
    options = ["--locked", "--profile", profile, "--root", str(work / "cargo")]
    run("cargo", "install", "--git", ROOT.as_uri(), "tokenweir", *options, cwd=work)
    return work / "cargo/bin/tokenweir"


def check_demo(binary: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w") as log:
        command = [str(binary), "demo", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
        demo = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
        try:
            deadline, story = time.monotonic() + PATIENCE_SECONDS, ""
            while "Ctrl-C stops it" not in story and demo.poll() is None and time.monotonic() < deadline:
                time.sleep(0.5)
                story = Path(log.name).read_text()
            print(story)
            require("Ctrl-C stops it" in story, f"{binary} tells the demo's story to its end")
            admin = re.findall(r"dashboard: (http://[\d.:]+)", story)[0]
            page, script, status = (
                fetch(f"{admin}/{at}").read() for at in ("", "dashboard.js", "api/v1/status")
            )
            require(b'src="dashboard.js"' in page and b"api/v1" in script, "it serves the built dashboard")
            require(json.loads(status)["totals"]["requests"] > 0, "its ledger holds the demo's requests")
            demo.send_signal(signal.SIGINT)
            require(demo.wait(60) == 0, "it stops cleanly")
        finally:
            demo.kill()
            demo.wait()


def check_deploy(work: Path, tools: Path, binary: Path) -> None:
    manifests = ["kubernetes/gateway.yaml", "kubernetes/engines.yaml", "autoscaling/hpa.yaml"]
    run(tools / "kubernetes-validate", "--strict", *manifests, cwd=ROOT / "deploy")
    unit = (ROOT / "deploy/systemd/tokenweir.service").read_text()
    (work / "tokenweir.service").write_text(unit.replace("/usr/local/bin/tokenweir", str(binary)))
    # Without the option, an unknown key is only a warning.
    run("systemd-analyze", "verify", "--recursive-errors=no", work / "tokenweir.service")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="release", help="Cargo's; dev is much quicker [release]")
    profile = parser.parse_args().profile
    # So that the two builds share their dependencies.
    os.environ.setdefault("CARGO_TARGET_DIR", str(ROOT / "target/install"))
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        tools = environment(work / "tools", *TOOLS)
        binaries = [install_wheel(work, tools, profile), install_from_git(work, profile)]
        for binary in binaries:
            check_demo(binary)
        check_deploy(work, tools, binaries[0])


if __name__ == "__main__":
    main()
