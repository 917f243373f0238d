"""`reload` and `upgrade` on one machine, under load."""

import http.client
import json
import os
import signal
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from servers import MODEL, TOKENWEIR, Gateway, Servers, tokenweir, wait_for

STREAMS = 200


@pytest.fixture
def successors() -> Iterator[list[int]]:
    """They are no children of ours, so `Servers` does not end them."""
    pids: list[int] = []
    yield pids
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def has_ended(pid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    return True


def refused(*arguments: str) -> str:
    done = subprocess.run([TOKENWEIR, *arguments], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout
    return done.stderr


def ask(
    connection: http.client.HTTPConnection, key: str, tokens: int
) -> tuple[str, http.client.HTTPResponse]:
    name = str(uuid.uuid4())
    body = {"model": MODEL, "prompt": name, "max_tokens": tokens, "ignore_eos": True, "stream": True}
    connection.request("POST", "/v1/completions", json.dumps(body), {"x-api-key": key, "x-request-id": name})
    return name, connection.getresponse()


def finish(name: str, answer: http.client.HTTPResponse) -> str:
    body = answer.read()
    assert (answer.status, b'"error"' in body, body.endswith(b"[DONE]\n\n")) == (200, False, True), body[
        -300:
    ]
    return name


def keep_asking(gateway: Gateway, key: str, reuses_connection: bool, stop: threading.Event) -> list[str]:
    """With no retries of any kind."""
    names = []
    with closing(http.client.HTTPConnection(*gateway.address, timeout=120)) as connection:
        while not stop.is_set():
            names.append(finish(*ask(connection, key, 2)))
            if not reuses_connection:
                connection.close()
    return names


def test_two_upgrades_under_streams_and_arrivals_drop_nothing(
    servers: Servers, successors: list[int]
) -> None:
    engine, notices = servers.sim_engine(), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notices.bind(str(servers.folder / "n"))
    notices.settimeout(60)
    # The streams outlast the drain by far.
    config = "timeouts.drain = '1ms'\ngates.enabled = false"
    gateway = servers.configured(
        config, "--upstream", engine.url, launcher=["env", f"NOTIFY_SOCKET={servers.folder}/n"]
    )
    admin = ["--admin", gateway.admin]
    key = tokenweir(
        "keys", "add", "--tenant", "a", "--name", "b", "--budget-tokens", "9000000", *admin
    ).strip()
    stop = threading.Event()

    def stream() -> str:
        with closing(http.client.HTTPConnection(*gateway.address, timeout=120)) as connection:
            return finish(*ask(connection, key, 600))

    with closing(notices), ThreadPoolExecutor(STREAMS + 8) as threads:
        try:
            streams = [threads.submit(stream) for _ in range(STREAMS)]
            wait_for("the streams", lambda: gateway.api("status")["in_flight"] == STREAMS)
            arrivals = [threads.submit(keep_asking, gateway, key, n % 2 == 0, stop) for n in range(8)]
            for _ in range(2):
                time.sleep(0.3)
                successors.append(json.loads(tokenweir("upgrade", "--json", *admin))["pid"])
                assert notices.recv(100).split() == [f"MAINPID={successors[-1]}".encode()]
            print(f"{sum(not each.done() for each in streams)} streams were open after both upgrades")
            names = [each.result() for each in streams]
            assert gateway.process.wait(120) == 0
            wait_for("the second process to end", lambda: has_ended(successors[0]))
        finally:
            stop.set()
        names += [name for each in arrivals for name in each.result()]

    usage = json.loads(tokenweir("usage", "--json", *admin))["total"]
    spent = gateway.api("budgets")["budgets"][0]["spent"]
    os.kill(successors[1], signal.SIGTERM)
    wait_for("the last process to end", lambda: has_ended(successors[1]))
    rows = [
        json.loads(line) for line in tokenweir("export", "--data-dir", str(gateway.data_dir)).splitlines()
    ]
    print(f"{len(names)} requests")
    assert sorted((row["id"], row["outcome"]) for row in rows) == sorted(
        (name, "truncated") for name in names
    )
    assert (usage["requests"], spent) == (len(names), usage["prompt_tokens"] + usage["output_tokens"])


def test_a_reload_says_what_changed_and_a_failed_upgrade_changes_nothing(
    servers: Servers, successors: list[int]
) -> None:
    program = servers.folder / "weir"
    program.symlink_to(TOKENWEIR)
    engine = servers.sim_engine("--speed", "100")
    launcher = ["bash", "-c", 'shift; exec ./weir "$@"', "-"]
    gateway = servers.configured("tenants.a.keys = ['old']", "--upstream", engine.url, launcher=launcher)
    admin, config = ["--admin", gateway.admin], gateway.data_dir / "weir.toml"
    good = config.read_text().replace("'old'", "'new'") + "\ntenants.a.weight = 2\nledger.retention = '1d'\n"
    config.write_text(good)
    said = tokenweir("reload", *admin)
    assert all(it in said for it in ["a.weight: 1.0 -> 2.0", "tenants' keys: changed", "restart: ledger"])
    assert "'new'" not in said

    config.write_text(good + "wieght = 1")
    assert "line 6" in refused("reload", *admin)
    assert "line 6" in refused("upgrade", *admin)
    # This one stops the new process only once it has the data directory.
    config.write_text(good + "[[alerts.receivers]]\nkind = 'chat'\nurl = 'env:NOT_SET_ANYWHERE'")
    assert "NOT_SET_ANYWHERE" in refused("upgrade", *admin)
    config.write_text(good)
    program.unlink()
    assert "cannot run ./weir" in refused("upgrade", *admin)
    program.symlink_to("/bin/false")
    assert "exited" in refused("upgrade", *admin)

    with closing(http.client.HTTPConnection(*gateway.address)) as connection:
        name = finish(*ask(connection, "new", 2))
        wait_for("its row", lambda: gateway.api("requests")["requests"])
        program.unlink()
        program.symlink_to(TOKENWEIR)
        tokenweir("control", "pause", "a", *admin)
        successors.append(json.loads(tokenweir("upgrade", "--json", *admin))["pid"])
    assert gateway.process.wait(120) == 0
    assert gateway.record(name)["status"] == 200
    assert "paused" in tokenweir("control", "list", *admin)
