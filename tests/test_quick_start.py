"""The commands of docs/quick-start.md, in their order, with free ports in place of the default ones."""

import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from servers import TOKENWEIR, Server, Servers, free_address

PAGE = (Path(__file__).parent.parent / "docs/quick-start.md").read_text()


def test_the_quick_start_runs(servers: Servers, monkeypatch: pytest.MonkeyPatch) -> None:
    engine, listen, admin = free_address(), free_address(), free_address()
    addresses = {"8000": engine, "8400": listen, "8401": admin}
    page = re.sub(r"127\.0\.0\.1:(\d+)", lambda found: addresses[found[1]], PAGE).replace("\\\n", " ")
    # For the commands that name no address.
    monkeypatch.setenv("TOKENWEIR_LISTEN", listen)
    monkeypatch.setenv("TOKENWEIR_ADMIN", admin)
    (config,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (servers.folder / "weir.toml").write_text(config)

    gateway: Server | None = None
    printed: dict[str, str] = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        program, *arguments = shlex.split(line)
        command = [TOKENWEIR if program == "tokenweir" else program, *arguments]
        if program == "cargo":
            continue  # scripts/check_install.py covers installing.
        if arguments[0] == "sim-engine":
            servers.start(command, engine)
        elif arguments[0] == "serve":
            if gateway:
                gateway.process.send_signal(signal.SIGINT)
                assert gateway.process.wait(60) == 0
            gateway = servers.start(command, listen, f"http://{admin}/readyz")
        else:
            done = subprocess.run(command, cwd=servers.folder, capture_output=True, text=True, timeout=60)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            name = arguments[0] if program == "tokenweir" else program
            printed[name] = printed.get(name, "") + done.stdout

    assert "vllm:num_requests_running" in printed["probe"]
    assert '"finish_reason":"stop"' in printed["curl"]
    assert "Request hello" in printed["why"]
    assert re.search(r"enforcing the class batch\n.*enforcing.*\n.*observing", printed["control"])
