"""The demo, run as a user runs it."""

import re
import signal
import subprocess

from servers import TOKENWEIR, Servers, free_address, wait_for


def test_the_story_is_told_and_every_suggested_command_works(servers: Servers) -> None:
    address = free_address()
    places = ["--listen", address, "--admin", "127.0.0.1:0", "--data-dir", "the demo's data"]
    demo = servers.start([TOKENWEIR, "demo", *places], address)
    for milestone in ("2. A flood", "3. Recovery", "Ctrl-C stops it"):
        wait_for(milestone, lambda: milestone in demo.log.read_text() or demo.process.poll() is not None)  # noqa: B023
    story = demo.log.read_text()

    shares = re.search(r"^flood +>?([\d.]+)%.*? <?([\d.]+)%", story, re.MULTILINE)
    assert shares, story
    assert float(shares[1]) > float(shares[2]), "chat did no better with the gateway than without"
    commands = re.findall(r"^  \$ (.*)", story, re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        done = subprocess.run(
            command, shell=True, cwd=servers.folder, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        assert done.stdout.strip(), command

    demo.process.send_signal(signal.SIGINT)
    assert demo.process.wait(60) == 0
