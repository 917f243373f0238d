"""`kill -9` under load. TOKENWEIR_TEST_KILLS sets the rounds; run it with -s to see the worst loss."""

import http.client
import json
import os
import random
import threading
import time
from contextlib import suppress

from servers import MODEL, Gateway, Servers, tokenweir

ROUNDS = int(os.environ.get("TOKENWEIR_TEST_KILLS", "3"))
CLIENTS = 4
# The load is above this budget, so rows are sampled and their weights must still add up.
CONFIG = "[ledger]\nrows_per_second = 50\n"
BODY = json.dumps({"model": MODEL, "max_tokens": 2, "messages": [{"role": "user", "content": "Hello"}]})


def kill_under_load(gateway: Gateway, seconds: float) -> list[float]:
    """Returns how long before the kill each whole answer came, earliest first."""
    answered: list[float] = []

    def client() -> None:
        connection = http.client.HTTPConnection(*gateway.address, timeout=60)
        with suppress(OSError, http.client.HTTPException):
            while True:
                connection.request("POST", "/v1/chat/completions", BODY, {"content-type": "application/json"})
                if b'"usage"' in connection.getresponse().read():
                    answered.append(time.monotonic())
                time.sleep(0.01)

    clients = [threading.Thread(target=client) for _ in range(CLIENTS)]
    for thread in clients:
        thread.start()
    time.sleep(seconds)
    killed_at = time.monotonic()
    gateway.process.kill()
    gateway.process.wait()
    for thread in clients:
        thread.join()
    return [killed_at - at for at in sorted(answered)]


def test_the_ledger_opens_whole_and_has_lost_at_most_a_second(servers: Servers) -> None:
    config = servers.folder / "kill.toml"
    config.write_text(CONFIG)
    gateway = servers.gateway(servers.sim_engine("--speed", "1000"), "--config", str(config))
    place = ["--data-dir", str(gateway.data_dir), "--json"]
    draw, recorded, worst_loss = random.Random(1), 0, 0.0

    def ask(sql: str) -> object:
        return json.loads(tokenweir("query", sql, "--timeout", "60s", *place))["rows"]

    for number in range(ROUNDS):
        # A short life ends in recovery and the first upkeep, and a long one has had another.
        ages = kill_under_load(gateway, draw.uniform(*[(1.2, 2.0), (0.0, 0.4), (1.2, 5.5)][number % 3]))
        assert ask("PRAGMA integrity_check") == [["ok"]]
        requests = json.loads(tokenweir("report", *place))["requests"]
        assert ask("SELECT requests, (SELECT total(weight) FROM requests) FROM ledger") == [[requests] * 2]
        kept, recorded = requests - recorded, requests
        assert 0 <= kept <= len(ages) + CLIENTS
        worst_loss = max([worst_loss, *ages[kept:]])
        assert worst_loss <= 1.0, f"round {number}"

        gateway = servers.restart_gateway(gateway)
        status = gateway.api("status")
        assert (status["ledger"]["state"], status["totals"]["requests"]) == ("ok", recorded)
    assert recorded > 10 * ROUNDS
    print(f"{ROUNDS} kills, {recorded} requests, and at most the last {worst_loss:.3f} s lost")
