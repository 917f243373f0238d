"""Alerts from a real gateway, as a webhook and a real Alertmanager get them."""

import json
import socket
import urllib.error
from collections.abc import Iterator
from contextlib import suppress
from http.server import ThreadingHTTPServer
from typing import Any

import pytest
from servers import MODEL, Gateway, Server, Servers, fetch, free_address, program, wait_for
from stubs import Handler, self_signed, serving

Json = dict[str, Any]

# Only the rules that a test stages may fire, however slow the machine is.
QUICK = """
[classes.standard]
ttft = "off"
min_tokens_per_second = "off"
expected_outcomes = ["truncated"]
[alerts]
interval = "500ms"
min_samples = 5
quiet = "off"
labels = { cluster = "eu" }
"""


class Hook(ThreadingHTTPServer):
    """Gives the statuses in `answers`, and then 200. The first come with the `replies`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Receive)
        self.address = f"127.0.0.1:{self.server_port}"
        self.answers: list[int] = []
        self.replies: list[Json] = []
        self.received: list[tuple[str, str | None, Json]] = []

    def bodies(self, path: str) -> list[Json]:
        return [body for received_at, _, body in self.received if received_at == path]


class Receive(Handler):
    server: Hook

    def do_POST(self) -> None:
        body = json.loads(self.body())
        self.server.received.append((self.path, self.headers["authorization"], body))
        reply = json.dumps(self.server.replies.pop(0)).encode() if self.server.replies else b""
        self.answer(self.server.answers.pop(0) if self.server.answers else 200, reply)


@pytest.fixture
def hook() -> Iterator[Hook]:
    with serving(Hook()) as server:
        yield server


@pytest.fixture
def engine(servers: Servers) -> Server:
    return servers.sim_engine("--speed", "50")


def start(servers: Servers, engine: Server, *receivers: tuple[str, str], more: str = "") -> Gateway:
    tables = "".join(f'[[alerts.receivers]]\nkind = "{kind}"\nurl = "{url}"\n' for kind, url in receivers)
    config = servers.folder / "alerts.toml"
    config.write_text(QUICK + more + tables)
    return servers.gateway(engine, "--config", str(config))


def traffic_until(gateway: Gateway, state: str, rule: str) -> Json:
    """Sends requests until the rule's alert is in the list `state`."""

    def listed() -> Json | None:
        messages = [{"role": "user", "content": "hello"}]
        body = {"model": MODEL, "stream": True, "max_tokens": 4, "messages": messages}
        for _ in range(5):
            with suppress(urllib.error.HTTPError):
                fetch(f"{gateway.url}/v1/chat/completions", body)
        return next((alert for alert in gateway.api("alerts")[state] if alert["rule"] == rule), None)

    return wait_for(f"{rule} to be {state}", listed)


def break_ledger(servers: Servers) -> None:
    """For the next gateway to start."""
    folder = servers.folder / f"data-{len(servers.started)}"
    folder.mkdir()
    (folder / "ledger.db").write_text("not a database " * 500)


def test_an_incident_reaches_a_webhook_and_alertmanager_and_so_does_its_end(
    servers: Servers, engine: Server, hook: Hook
) -> None:
    address = free_address()
    (servers.folder / "am.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    flags = ["--config.file=am.yml", "--storage.path=am", "--cluster.listen-address="]
    command = [program("prometheus-alertmanager"), *flags, f"--web.listen-address={address}"]
    manager = servers.start(command, address, f"http://{address}/-/ready")

    def held() -> list[Json]:
        alerts = json.loads(fetch(f"{manager.url}/api/v2/alerts"))
        return [alert for alert in alerts if alert["labels"]["alertname"] == "tokenweir_broken_streams"]

    receivers = [("webhook", f"http://{hook.address}/hook"), ("alertmanager", manager.url)]
    gateway = start(servers, engine, *receivers, more='external_url = "https://weir.example/ops/"\n')
    fetch(f"{engine.url}/sim/faults", {"error_event_rate": 0.7})
    fired = traffic_until(gateway, "firing", "broken_streams")
    assert fired["link"].startswith("https://weir.example/ops/?view=requests&")
    listed = gateway.api("requests?" + fired["link"].split("view=requests&")[1])["requests"]
    assert {record["outcome"] for record in listed} == {"stream_broken"}
    wait_for("the doctor", lambda: traffic_until(gateway, "firing", "broken_streams")["finding"])

    [first] = wait_for("Alertmanager to have it", held)
    labels = {"severity": "critical", "class": "standard", "cluster": "eu"}
    assert labels.items() <= first["labels"].items()
    assert "broken streams" in first["annotations"]["summary"]
    wait_for("it to be sent again", lambda: held()[0]["endsAt"] > first["endsAt"])
    page = fetch(f"{gateway.admin}/metrics")
    assert 'tokenweir_alert_firing{rule="broken_streams",severity="critical",class="standard"} 1' in page

    fetch(f"{engine.url}/sim/faults", {"error_event_rate": 0})
    assert traffic_until(gateway, "recent", "broken_streams")["id"] == fired["id"]
    wait_for("Alertmanager to resolve it", lambda: not held())

    def told() -> list[str]:
        return [body["alert"]["state"] for body in hook.bodies("/hook") if body["alert"]["id"] == fired["id"]]

    wait_for("the webhook to hear of both", lambda: told() == ["firing", "resolved"])


def test_history_and_a_firing_alert_survive_a_restart(servers: Servers, engine: Server, hook: Hook) -> None:
    def restart(gateway: Gateway) -> None:
        gateway.process.terminate()
        gateway.process.wait()
        command = [str(part) for part in gateway.process.args]  # type: ignore[union-attr]
        gateway.process = servers.start(command, "", f"{gateway.admin}/readyz").process

    gateway = start(servers, engine, ("webhook", f"http://{hook.address}/"))
    fetch(f"{engine.url}/sim/faults", {"error_event_rate": 0.7})
    fired = traffic_until(gateway, "firing", "broken_streams")
    wait_for("the webhook", lambda: hook.received)

    def worst() -> float:
        (alert,) = (alert for alert in gateway.api("alerts")["firing"] if alert["id"] == fired["id"])
        return alert["figures"]["worst"]

    worst_before = worst()
    # A window that stays open for long keeps the alert from ending for lack of traffic.
    config = servers.folder / "alerts.toml"
    config.write_text(config.read_text().replace("500ms", "1s"))
    restart(gateway)
    assert worst() >= worst_before

    fetch(f"{engine.url}/sim/faults", {"error_event_rate": 0})
    ended = traffic_until(gateway, "recent", "broken_streams")
    wait_for("its end to be told", lambda: ended in [body["alert"] for body in hook.bodies("/")])
    assert len([body for body in hook.bodies("/") if body["alert"]["rule"] == "broken_streams"]) == 2
    restart(gateway)
    assert ended in gateway.api("alerts?since=1h")["recent"]
    assert json.loads((gateway.data_dir / "baselines.json").read_text())["at"]
    assert gateway.api("alerts?to=2020-01-01T00:00:00Z")["recent"] == []


def test_a_damaged_ledger_a_lost_scrape_and_a_lost_backend_are_each_told(
    servers: Servers, engine: Server, hook: Hook
) -> None:
    break_ledger(servers)
    gateway = start(servers, engine, ("chat", f"http://{hook.address}/"))

    def hear(words: str) -> None:
        wait_for(words, lambda: any(words in body["text"] for body in hook.bodies("/")))

    hear("the ledger has a fault (the ledger is damaged")
    assert list(hook.bodies("/")[0]) == ["text"]
    wait_for("a scrape", lambda: 'state="fresh"} 1' in fetch(f"{gateway.admin}/metrics"))
    fetch(f"{engine.url}/sim/faults", {"metrics": "off"})
    hear("its metrics cannot be read")
    engine.process.kill()
    hear("it is down")


def test_retries_are_bounded_and_a_urls_secret_is_never_shown(
    servers: Servers, engine: Server, hook: Hook
) -> None:
    hook.answers = [503, 429]
    break_ledger(servers)
    flaky = f"http://me:SECRET%21@{hook.address}/SECRET?token=SECRET"
    with serving(Hook()) as failing, serving(Hook()) as refusing:
        failing.answers, refusing.answers = [500] * 99, [404] * 99
        urls = [flaky, f"http://{failing.address}/SECRET", f"http://{refusing.address}/SECRET"]
        gateway = start(servers, engine, *(("webhook", url) for url in urls))

        def fates() -> list[tuple[int, int]]:
            return [(each["delivered"], each["dropped"]) for each in gateway.api("alerts")["receivers"]]

        wait_for("every delivery to end", lambda: fates() == [(1, 0), (0, 1), (0, 1)])
    assert [len(server.received) for server in (hook, failing, refusing)] == [3, 8, 1]
    assert hook.received[0][:2] == ("/SECRET?token=SECRET", "Basic bWU6U0VDUkVUIQ==")
    shown = gateway.log.read_text() + json.dumps(gateway.api("alerts")) + fetch(f"{gateway.admin}/metrics")
    assert "404 Not Found" in shown
    assert "SECRET" not in shown


def test_a_refusal_in_the_body_of_a_200_is_retried_and_shown(
    servers: Servers, engine: Server, hook: Hook
) -> None:
    hook.replies = [{"code": 19002, "data": {}, "msg": "no msg_type for /SECRET"}] * 99
    break_ledger(servers)
    gateway = start(servers, engine, ("chat", f"http://{hook.address}/SECRET"))
    wait_for("it to be given up", lambda: "gave up telling" in gateway.log.read_text())
    [receiver] = gateway.api("alerts")["receivers"]
    assert (len(hook.received), receiver["delivered"], receiver["dropped"]) == (8, 0, 1)
    assert receiver["error"] == "it refused the message with code 19002"
    log, page = gateway.log.read_text(), fetch(f"{gateway.admin}/metrics")
    assert receiver["error"] in log
    assert f'tokenweir_alert_messages_total{{receiver="http://{hook.address}",fate="dropped"}} 1' in page
    assert "SECRET" not in log + page


@pytest.mark.parametrize(
    ("kind", "type_field", "text_path", "refusal", "receipt"),
    [
        ("feishu", "msg_type", ("content", "text"), {"StatusCode": 0, "code": 9499}, {"code": 0}),
        ("dingtalk", "msgtype", ("text", "content"), {"errcode": 310000}, {"errcode": 0}),
        ("wecom", "msgtype", ("text", "content"), {"errcode": 45009}, {"errcode": 0}),
    ],
)
def test_a_group_bot_gets_its_own_form_until_it_confirms(
    servers: Servers,
    engine: Server,
    hook: Hook,
    kind: str,
    type_field: str,
    text_path: tuple[str, str],
    refusal: Json,
    receipt: Json,
) -> None:
    hook.replies = [refusal, {}, receipt]
    break_ledger(servers)
    gateway = start(servers, engine, (kind, f"http://{hook.address}/"))
    wait_for("the delivery", lambda: gateway.api("alerts")["receivers"][0]["delivered"])
    [receiver] = gateway.api("alerts")["receivers"]
    assert (len(hook.received), receiver["dropped"], receiver["error"]) == (3, 0, None)
    body = hook.bodies("/")[-1]
    assert body[type_field] == "text"
    assert "the ledger is damaged" in body[text_path[0]][text_path[1]]


def test_a_shutdown_sends_what_is_queued_and_gives_up_on_a_receiver_that_hangs(
    servers: Servers, engine: Server, hook: Hook
) -> None:
    hook.answers = [503] * 7
    break_ledger(servers)
    with socket.create_server(("127.0.0.1", 0)) as hanging:
        silent = f"http://127.0.0.1:{hanging.getsockname()[1]}"
        gateway = start(servers, engine, ("webhook", silent), ("webhook", f"http://{hook.address}/"))
        wait_for("a first try", lambda: hook.received)
        gateway.process.terminate()
        assert gateway.process.wait(60) == 0
    assert (len(hook.received), hook.answers) == (8, [])
    assert [line for line in gateway.log.read_text().splitlines() if "undelivered" in line and silent in line]
    assert gateway.log.read_text().count("undelivered") == 1


@pytest.mark.parametrize("trusted", ["own", "other"])
def test_https_delivers_only_to_a_trusted_certificate(
    servers: Servers, engine: Server, monkeypatch: pytest.MonkeyPatch, trusted: str
) -> None:
    certificates = {name: self_signed(servers.folder, name) for name in ("own", "other")}
    with serving(Hook(), certificates["own"]) as hook:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates[trusted]))
        monkeypatch.setenv("HOOK", f"https://{hook.address}/")
        break_ledger(servers)
        gateway = start(servers, engine, ("webhook", "env:HOOK"))

        def tried() -> Json | None:
            [receiver] = gateway.api("alerts")["receivers"]
            return receiver if receiver["delivered"] or receiver["error"] else None

        receiver = wait_for("a try", tried)
    if trusted == "own":
        assert hook.bodies("/")[0]["alert"]["rule"] == "ledger_failing"
    else:
        assert "certificate" in receiver["error"]
        assert hook.received == []
