"""A real Prometheus, and gateways in each kind of trouble that our rules are there to catch."""

import json
import signal
import time
import urllib.parse
from pathlib import Path
from typing import Any

from servers import TOKENWEIR, Server, Servers, fetch, free_address, program, wait_for


class Prometheus:
    """It scrapes and evaluates every second."""

    def __init__(self, servers: Servers, rules: Path) -> None:
        self.config = servers.folder / "prometheus.yml"
        self.settings: dict[str, Any] = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules)],
            "scrape_configs": [],
        }
        self.config.write_text(json.dumps(self.settings))
        address = free_address()
        flags = [f"--config.file={self.config}", "--storage.tsdb.path=tsdb", "--web.enable-lifecycle"]
        command = [program("prometheus"), *flags, f"--web.listen-address={address}"]
        self.url = servers.start(command, address, f"http://{address}/-/ready").url
        self.started_at = int(time.time())

    def scrape(self, job: str, *addresses: str) -> None:
        self.settings["scrape_configs"].append({"job_name": job, "static_configs": [{"targets": addresses}]})
        self.config.write_text(json.dumps(self.settings))
        fetch(f"{self.url}/-/reload", {})

    def ever(self, query: str) -> list[dict[str, str]]:
        """The labels of each series for which the query has given a number since the start."""
        asked = urllib.parse.urlencode(
            {"query": query, "start": self.started_at, "end": time.time(), "step": 1}
        )
        found = json.loads(fetch(f"{self.url}/api/v1/query_range?{asked}"))["data"]["result"]
        return [one["metric"] for one in found if any(value != "NaN" for _, value in one["values"])]

    def await_alerts(self, *names: str) -> None:
        """Until each is pending or firing, outside the demo."""
        for name in names:
            wait_for(name, lambda: self.ever(f'ALERTS{{alertname="Tokenweir{name}", job!="demo"}}'))  # noqa: B023

    def rules(self) -> list[dict[str, Any]]:
        groups = json.loads(fetch(f"{self.url}/api/v1/rules"))["data"]["groups"]
        return [rule for group in groups for rule in group["rules"]]


def stage_troubles(servers: Servers, prometheus: Prometheus) -> str:
    """Plays them under the job `troubled`, and gives a scrape from the midst of them."""
    engine = servers.sim_engine("--error-rate", "0.2")
    config = servers.folder / "troubled.toml"
    # The engine answers an alert with a 404.
    config.write_text(f"""
        max_concurrency = 1
        metrics.max_label_values = 1
        alerts = {{ interval = "500ms", receivers = [{{ kind = "webhook", url = "{engine.url}/nowhere" }}] }}
    """)
    data_dir = servers.folder / f"data-{len(servers.started)}"
    data_dir.mkdir()
    (data_dir / "ledger.db").write_text("not a database " * 500)
    gateway = servers.gateway(engine, "--config", str(config))
    prometheus.scrape("troubled", gateway.admin.removeprefix("http://"))
    wait_for("a first scrape", lambda: prometheus.ever('tokenweir_ready{job="troubled"}'))

    def load(url: str, tenant: str) -> Server:
        flags = ["--rate", "3", "--duration", "10m", "--output-scale", "0.1", "--timeout", "5s"]
        return servers.start(
            [TOKENWEIR, "load", url, "--tenant", tenant, *flags], url.removeprefix("http://")
        )

    def scrape_with_a_queue() -> str | None:
        text = fetch(f"{gateway.admin}/metrics")
        return text if "tokenweir_queue_tokens" in text else None

    loads = [load(gateway.url, "one"), load(gateway.url, "one too many"), load(engine.url, "bypassing")]
    prometheus.await_alerts("Alert", "ObjectiveBurn", "BypassTraffic", "RowsDropped", "LabelsOverflow")
    scrape = wait_for("a queue", scrape_with_a_queue)
    wait_for("an HTTP error", lambda: prometheus.ever('rate(tokenweir_requests_total{status="500"}[10s])'))
    config.write_text("not a config")
    gateway.process.send_signal(signal.SIGHUP)
    for server in (*loads, engine):
        server.process.kill()
    prometheus.await_alerts("ReloadFailed", "NotReady", "AlertsUndelivered")
    gateway.process.kill()
    prometheus.await_alerts("Down")
    return scrape
