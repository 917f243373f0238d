"""The demo, run as a user runs it, and the Grafana dashboard and rules on a Prometheus that scrapes it."""

import json
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from prometheus import Prometheus, stage_troubles
from servers import TOKENWEIR, Server, Servers, fetch, free_address, program, tokenweir, wait_for

DEPLOY = Path(__file__).resolve().parent.parent / "deploy"
DASHBOARD, RULES = DEPLOY / "grafana/tokenweir.json", DEPLOY / "prometheus/rules.yml"
# Nothing fails in the demo, so these show their data on the gateways that are in trouble.
STAGED_PANELS = {"HTTP errors", "Alerts"}


@dataclass
class Played:
    demo: Server
    admin: str
    story: str
    prometheus: Prometheus
    troubled_scrape: str


@pytest.fixture(scope="module")
def played(shared_servers: Servers) -> Played:
    address, admin = free_address(), free_address()
    prometheus = Prometheus(shared_servers, RULES)
    prometheus.await_alerts("Absent")
    places = ["--listen", address, "--admin", admin, "--data-dir", "the demo's data"]
    demo = shared_servers.start([TOKENWEIR, "demo", *places], address)
    prometheus.scrape("demo", admin)
    troubled_scrape = stage_troubles(shared_servers, prometheus)
    for milestone in ("2. A flood", "3. Recovery", "Ctrl-C stops it"):
        wait_for(milestone, lambda: milestone in demo.log.read_text() or demo.process.poll() is not None)  # noqa: B023
    return Played(demo, admin, demo.log.read_text(), prometheus, troubled_scrape)


def test_every_query_of_the_grafana_dashboard_has_data(played: Played) -> None:
    dashboard = json.loads(DASHBOARD.read_text())
    queries = [
        (panel["title"], one["expr"]) for panel in dashboard["panels"] for one in panel.get("targets", [])
    ]
    queries += [(annotation["name"], annotation["expr"]) for annotation in dashboard["annotations"]["list"]]
    assert len(queries) > 30
    # Real values, since "All" also matches a series that lacks the label.
    demo = {"instance": played.admin, "model": "sim", "backend": "gpu-1"}
    demo |= {"class": "batch|interactive", "tenant": "etl|support", "__rate_interval": "10s"}
    troubled = dict.fromkeys(demo, ".+") | {"__rate_interval": "10s"}

    def has_data(title: str, query: str) -> bool:
        values = troubled if title in STAGED_PANELS else demo
        return bool(played.prometheus.ever(re.sub(r"\$(\w+)", lambda name: values[name[1]], query)))

    assert [query for query in queries if not has_data(*query)] == []
    for variable in dashboard["templating"]["list"][1:]:
        series, label = variable["query"].removeprefix("label_values(").removesuffix(")").split(", ")
        assert label == variable["name"]
        assert played.prometheus.ever(f'{series}{{job="demo", {label}=~"{demo[label]}"}}'), label


def test_every_rule_has_data_and_the_demo_sets_off_only_those_of_a_flood(played: Played) -> None:
    subprocess.run([program("promtool"), "check", "rules", "--lint-fatal", RULES], check=True)
    rules = played.prometheus.rules()
    assert [(rule["name"], rule["lastError"]) for rule in rules if rule["health"] != "ok"] == []
    for rule in rules:
        if rule["type"] == "recording":
            assert played.prometheus.ever(f'{rule["name"]}{{job="demo"}}'), rule["name"]
    alerts = played.prometheus.ever("ALERTS")
    assert {alert["alertname"] for alert in alerts} == {
        rule["name"] for rule in rules if rule["type"] == "alerting"
    }
    # The demo's flood is more than its engines can take, and a slow machine may also miss a scrape.
    of_the_flood = {"TokenweirOverCapacity", "TokenweirAlert", "TokenweirObjectiveBurn", "TokenweirDown"}
    assert {alert["alertname"] for alert in alerts if alert.get("job") == "demo"} <= of_the_flood


def test_the_dashboard_and_the_rules_pass_the_audit(played: Played, tmp_path: Path) -> None:
    # Some series exist only during an incident, and some only while a stream is open.
    def while_streaming() -> str | None:
        page = fetch(f"http://{played.admin}/metrics")
        return page if "slowest_stream_tokens_per_second{" in page else None

    scrape = tmp_path / "scrape.txt"
    scrape.write_text(wait_for("an open stream", while_streaming) + played.troubled_scrape)
    audit = json.loads(tokenweir("audit", str(DASHBOARD), str(RULES), "--engine", str(scrape), "--json"))
    assert audit.pop("queries") > 40
    assert audit == {"engine": "tokenweir", "findings": [], "unknown": [], "unparsed": [], "skipped": []}


def test_the_story_is_told_and_every_suggested_command_works(played: Played, shared_servers: Servers) -> None:
    shares = re.search(r"^flood +>?([\d.]+)%.*? <?([\d.]+)%", played.story, re.MULTILINE)
    assert shares, played.story
    assert float(shares[1]) > float(shares[2]), "chat did no better with the gateway than without"
    commands = re.findall(r"^  \$ (.*)", played.story, re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        done = subprocess.run(
            command, shell=True, cwd=shared_servers.folder, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        assert done.stdout.strip(), command

    played.demo.process.send_signal(signal.SIGINT)
    assert played.demo.process.wait(60) == 0
