"""Incidents staged on a real engine, which the doctor must name."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from sdk_calls import Call, chat
from servers import Gateway, Server, Servers, tokenweir, wait_for

ENDLESS = {"ignore_eos": True}


def ask(server: Server, name: str, max_tokens: int) -> None:
    list(chat(Call(server, name, True, max_tokens, f"Write a long story about {name}.", ENDLESS)))


def finding(gateway: Gateway, wanted: str) -> dict[str, Any] | None:
    return next((each for each in gateway.api("doctor")["findings"] if each["id"] == wanted), None)


def wait_until_recorded(gateway: Gateway, requests: int) -> None:
    wait_for("every record", lambda: gateway.api("report")["requests"] == requests)


@pytest.mark.parametrize("flags", [[], ["--observe"]], ids=["enforcing", "observing"])
def test_an_overload_is_named(servers: Servers, llama: Server, flags: list[str]) -> None:
    gateway = servers.gateway(llama, *flags)
    ask(gateway, "alone", 8)
    sent = 1
    # How large a crowd overloads two slots depends on the machine.
    for crowd in (6, 12, 24, 48, 96):
        with ThreadPoolExecutor(crowd) as callers:
            list(callers.map(lambda number: ask(gateway, f"crowd-{number}", 8), range(sent, sent + crowd)))
        sent += crowd
        wait_until_recorded(gateway, sent)
        if finding(gateway, "queue_bound"):
            break

    findings = json.loads(tokenweir("doctor", "--json", "--data-dir", str(gateway.data_dir)))["findings"]
    # The two slots are a true cause of the queue, which the doctor names where the CPU has room for more.
    assert findings[0]["id"] in ("queue_bound", "small_batches"), findings
    queue = next(each for each in findings if each["id"] == "queue_bound")
    assert queue["numbers"]["wait_p95_ms"] > 1000
    assert queue["layer"] == "engine_queue" or not flags
    assert gateway.record(queue["examples"][0])["ttft_ms"] > 1000
    assert "bypass_traffic" not in [each["id"] for each in findings]


def test_truncation_is_named_and_whole_answers_are_not(servers: Servers, llama: Server) -> None:
    gateway = servers.gateway(llama)
    assert gateway.api("doctor")["status"] == "no_data"
    for number in range(3):
        question = "What is the capital of France?"
        list(chat(Call(gateway, f"whole-{number}", True, 60, question, {"stop": ["."]})))
    wait_until_recorded(gateway, 3)
    assert finding(gateway, "truncation") is None

    for number in range(5):
        ask(gateway, f"cut-{number}", 4)
    wait_until_recorded(gateway, 8)
    truncation = finding(gateway, "truncation")
    assert truncation is not None
    assert truncation["numbers"] == {"max_tokens": 4, "affected_requests": 5, "affected_share": 0.625}
    assert "max_tokens = 4" in tokenweir("doctor", "--admin", gateway.admin)


def test_traffic_around_the_gateway_is_named(servers: Servers, llama: Server) -> None:
    gateway = servers.gateway(llama, "--observe")
    ask(gateway, "through", 2)
    found = threading.Event()

    def go_around(number: int) -> None:
        while not found.is_set():
            ask(llama, f"around-{number}", 24)

    with ThreadPoolExecutor(2) as callers:
        results = callers.map(go_around, range(2))
        try:
            bypass = wait_for("the finding", lambda: finding(gateway, "bypass_traffic"))
        finally:
            found.set()
        list(results)
    assert bypass["backend"] == llama.url.removeprefix("http://")
    assert 1 <= bypass["numbers"]["bypass_requests"] <= 2
