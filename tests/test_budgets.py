"""Keys, budgets and the statement, with real SDKs, a real Redis and `kill -9`."""

import csv
import io
import json
import threading
import time
import urllib.error
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import openai
import pytest
from servers import MODEL, Gateway, Server, Servers, fetch, free_address, program, tokenweir, wait_for

WORKERS = 12
PROMPT_TOKENS, OUTPUT_TOKENS = 80, 20
BUDGET = 60_000


def keys(gateway: Gateway, action: str, tenant: str, name: str, *flags: str) -> str:
    return tokenweir(
        "keys", action, "--tenant", tenant, "--name", name, "--admin", gateway.admin, *flags
    ).strip()


def complete(gateway: Gateway, key: str, prompt_tokens: int = PROMPT_TOKENS) -> dict[str, int]:
    body = {"model": MODEL, "prompt": [uuid.uuid4().int % 999] * prompt_tokens, "max_tokens": OUTPUT_TOKENS}
    body["ignore_eos"] = True
    return json.loads(fetch(f"{gateway.url}/v1/completions", body, {"x-api-key": key}))["usage"]


def status_of(gateway: Gateway, key: str) -> int:
    try:
        complete(gateway, key)
    except urllib.error.HTTPError as error:
        return error.code
    return 200


def start_redis(servers: Servers, address: str) -> Server:
    flags = ["--bind", "127.0.0.1", "--port", address.split(":")[1], "--save", ""]
    return servers.start([program("redis-server"), *flags], address, "tcp:")


def test_a_key_is_made_and_revoked_for_a_whole_fleet_even_if_redis_forgets(servers: Servers) -> None:
    engine, address = servers.sim_engine("--speed", "100"), free_address()
    redis = start_redis(servers, address)

    def gateway() -> Gateway:
        return servers.configured(f'fleet.redis = "redis://{address}"', "--upstream", engine.url)

    first, second = gateway(), gateway()
    ann, bob = keys(first, "add", "acme", "ann"), keys(second, "add", "acme", "bob")
    wait_for("both keys", lambda: all(len(each.api("keys")["keys"]) == 2 for each in (first, second)))
    assert [status_of(second, ann), status_of(first, bob), status_of(second, "none")] == [200, 200, 401]
    keys(second, "revoke", "acme", "ann")
    assert status_of(second, ann) == 401
    wait_for("the revocation", lambda: status_of(first, ann) == 401)

    redis.process.kill()
    wait_for("the outage", lambda: first.api("status")["fleet"]["error"])
    assert "Redis cannot be reached" in json.loads(keys(first, "revoke", "acme", "bob", "--json"))["warning"]
    carol = keys(second, "add", "acme", "carol")
    start_redis(servers, address)
    wait_for("the changes", lambda: [status_of(second, bob), status_of(first, carol)] == [401, 200])
    newcomer = gateway()
    assert [status_of(newcomer, key) for key in (ann, bob, carol, "none")] == [401, 401, 200, 401]


@pytest.mark.parametrize("count", [1, 3])
def test_a_budget_holds_under_load_and_kill_9(servers: Servers, count: int) -> None:
    engine, address = servers.sim_engine(), free_address()
    config = f"tenants.acme = {{ keys = ['k'], budget = {{ tokens = {BUDGET} }} }}\n"
    if count > 1:
        start_redis(servers, address)
        config += f'fleet.redis = "redis://{address}"'
    gateways = [servers.configured(config, "--upstream", engine.url) for _ in range(count)]
    answered, half_spent = [], threading.Event()

    def spend(worker: int) -> str:
        while True:
            try:
                complete(gateways[worker % count], "k")
            except urllib.error.HTTPError as error:
                return json.load(error)["error"]["code"]
            except OSError:
                time.sleep(0.05)
                continue
            answered.append(time.monotonic())
            if len(answered) * (PROMPT_TOKENS + OUTPUT_TOKENS) > BUDGET / 2:
                half_spent.set()

    with ThreadPoolExecutor(WORKERS) as threads:
        workers = [threads.submit(spend, worker) for worker in range(WORKERS)]
        assert half_spent.wait(300)
        gateways[0].process.kill()
        gateways[0].process.wait()
        servers.restart_gateway(gateways[0])
        assert {worker.result() for worker in workers} == {"budget_exhausted"}
    over = len(answered) - BUDGET / (PROMPT_TOKENS + OUTPUT_TOKENS)
    in_a_second = max(sum(start <= at < start + 1 for at in answered) for start in answered)
    print(f"overspent by {over:.0f} requests, with {WORKERS} in flight and up to {in_a_second} in a second")
    assert -WORKERS <= over <= WORKERS + in_a_second


def test_the_sdks_do_not_retry_a_spent_budget(servers: Servers) -> None:
    gateway = servers.gateway(servers.sim_engine("--speed", "100"))
    key = keys(gateway, "add", "acme", "ann", "--budget-tokens", "1", "--per", "day")
    complete(gateway, key)
    wait_for("the charge", lambda: gateway.api("budgets")["budgets"][0]["left"] == 0)
    request = {"model": MODEL, "max_tokens": 1, "messages": [{"role": "user", "content": "hi"}]}
    with pytest.raises(
        openai.RateLimitError, match=r"key ann of the tenant acme .* 1 tokens a day; it renews at"
    ):
        gateway.openai().with_options(api_key=key, max_retries=5).chat.completions.create(**request)
    with pytest.raises(anthropic.RateLimitError, match="renews at"):
        gateway.anthropic().with_options(api_key=key, max_retries=5).messages.create(**request)
    keys(gateway, "set", "acme", "ann", "--no-budget")
    complete(gateway, key)
    report = wait_for("the rows", lambda: (it := gateway.api("report"))["outcomes"]["truncated"] == 2 and it)
    assert report["outcomes"]["refused"] == 2


def test_the_statement_is_the_clients_own_tally_under_sampling(servers: Servers) -> None:
    config = f"time_zone = 'Asia/Shanghai'\nledger.rows_per_second = 1\nprices.{MODEL}.prompt = 3.33"
    gateway = servers.configured(config, "--upstream", servers.sim_engine("--speed", "1000").url)
    names = [("研发", "ann"), ("研发", "=cmd()"), ("ops", "ci")]
    made = {name: keys(gateway, "add", *name) for name in names}
    assert status_of(gateway, "wrong") == 401
    tally: Counter[tuple[str, str, str]] = Counter()
    with ThreadPoolExecutor(8) as threads:
        usages = threads.map(lambda n: complete(gateway, made[names[n % 3]], 100 + n), range(300))
        for number, usage in enumerate(usages):
            tally[*names[number % 3], "prompt_tokens"] += usage["prompt_tokens"]
            tally[*names[number % 3], "output_tokens"] += usage["completion_tokens"]
    gateway.process.terminate()
    gateway.process.wait()

    def statement(by: str) -> list[dict[str, str]]:
        text = tokenweir("usage", "--data-dir", str(gateway.data_dir), "--by", by, "--csv")
        assert text.startswith("\ufeff")
        return list(csv.DictReader(io.StringIO(text[1:])))

    lines = statement("tenant,key")
    assert (len(lines), len(lines[0])) == (3, 10)
    assert "'=cmd()" in [line["key"] for line in lines]
    columns = ["prompt_tokens", "output_tokens"]
    assert {(it["tenant"], it["key"].lstrip("'"), c): int(it[c]) for it in lines for c in columns} == tally
    for tenant in statement("tenant"):
        cost = sum(Decimal(line["cost"]) for line in lines if line["tenant"] == tenant["tenant"])
        assert cost == Decimal(tenant["cost"]) == round(int(tenant["prompt_tokens"]) * Decimal("3.33e-6"), 2)
    assert "in Asia/Shanghai" in tokenweir("usage", "--data-dir", str(gateway.data_dir))
    assert json.loads(tokenweir("report", "--data-dir", str(gateway.data_dir), "--by", "key", "--json"))[
        "sampled"
    ]
