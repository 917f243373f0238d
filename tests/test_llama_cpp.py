"""The official SDKs, through the gateway, to a real engine with a real model."""

import json
import subprocess
import urllib.error

import anthropic
import openai
import pytest
from sdk_calls import ROUTES, Call, chat
from servers import MODEL, Gateway, Server, Servers, fetch, program, tokenweir, wait_for

PHASES = ["receive", "prepare", "queue", "engine_wait", "prefill", "decode", "deliver"]
ENDLESS = {"ignore_eos": True}

each_route = pytest.mark.parametrize("route", ROUTES)
streamed_or_not = pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])


def counters(llama: Server) -> tuple[float, float]:
    """Prompt tokens that were not cached, and output tokens."""
    return llama.metric("llamacpp:prompt_tokens_total"), llama.metric("llamacpp:tokens_predicted_total")


@each_route
@streamed_or_not
def test_the_ledger_counts_what_the_engine_counts(
    llama: Server, gateway: Gateway, request_id: str, route: str, streamed: bool
) -> None:
    before = counters(llama)
    call = Call(gateway, request_id, streamed, max_tokens=8, prompt=f"Write a long story about {request_id}.")
    assert "".join(ROUTES[route](call)).strip()
    after = counters(llama)

    record = gateway.record(request_id)
    assert (record["route"], record["streamed"], record["status"]) == (route, streamed, 200)
    assert (record["prompt_tokens"], record["output_tokens"]) == call.usage
    assert record["tokens_source"] == "reported"
    assert record["prompt_tokens"] - (record["cached_tokens"] or 0) == after[0] - before[0]
    assert record["output_tokens"] == after[1] - before[1]
    assert sum(record[f"{phase}_ms"] for phase in PHASES) == record["total_ms"]


@each_route
@streamed_or_not
def test_an_answer_that_hits_its_limit_is_truncated(
    gateway: Gateway, request_id: str, route: str, streamed: bool
) -> None:
    list(ROUTES[route](Call(gateway, request_id, streamed, max_tokens=3)))
    record = gateway.record(request_id)
    assert (record["outcome"], record["output_tokens"]) == ("truncated", 3)


@streamed_or_not
def test_an_answer_that_stops_is_complete_and_the_same_as_without_the_gateway(
    llama: Server, gateway: Gateway, request_id: str, streamed: bool
) -> None:
    def answer(server: Server) -> list[str]:
        body = {"stop": ["."], "cache_prompt": False}
        return list(chat(Call(server, request_id, streamed, 60, "What is the capital of France?", body)))

    through_gateway = answer(gateway)
    assert "Paris" in "".join(through_gateway)
    assert through_gateway == answer(llama)
    assert gateway.record(request_id)["outcome"] == "complete"


def test_usage_is_recorded_but_hidden_from_a_client_that_did_not_ask(
    gateway: Gateway, request_id: str
) -> None:
    call = Call(gateway, request_id, streamed=True, max_tokens=5)
    create = gateway.openai().chat.completions.create
    chunks = list(create(messages=call.user_turn(), max_tokens=5, stream=True, **call.options()))
    assert chunks
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)
    record = gateway.record(request_id)
    assert (record["output_tokens"], record["tokens_source"]) == (5, "reported")


@each_route
def test_a_client_that_leaves_stops_the_engine(
    llama: Server, gateway: Gateway, request_id: str, route: str
) -> None:
    steps_before = llama.metric("llamacpp:n_decode_total")
    pieces = ROUTES[route](Call(gateway, request_id, streamed=True, max_tokens=3000, extra_body=ENDLESS))
    next(pieces)
    pieces.close()
    assert gateway.record(request_id)["outcome"] == "client_gone"
    wait_for("the engine to go idle", lambda: llama.metric("llamacpp:requests_processing") == 0)
    assert llama.metric("llamacpp:n_decode_total") - steps_before < 1500


def test_the_engines_own_error_reaches_the_sdk(gateway: Gateway, request_id: str) -> None:
    with pytest.raises(openai.BadRequestError, match="context"):
        list(chat(Call(gateway, request_id, streamed=True, max_tokens=1, prompt="word " * 5000)))
    record = gateway.record(request_id)
    assert (record["outcome"], record["status"]) == ("invalid", 400)


def test_models_and_token_counting_pass_through(gateway: Gateway) -> None:
    assert [model.id for model in gateway.openai().models.list()] == [MODEL]
    count = gateway.anthropic().messages.count_tokens(
        model=MODEL, messages=[{"role": "user", "content": "Hi"}]
    )
    assert count.input_tokens > 0


def test_anthropics_sdk_shows_the_id_that_finds_the_record(gateway: Gateway) -> None:
    reply = gateway.anthropic().messages.create(
        model=MODEL, max_tokens=2, messages=[{"role": "user", "content": "Hi"}]
    )
    assert gateway.record(reply._request_id)["route"] == "/v1/messages"


def test_embeddings_are_counted(servers: Servers, request_id: str) -> None:
    gateway = servers.gateway(servers.llama_cpp("--embeddings", "--pooling", "mean"))
    headers = {"x-request-id": request_id}
    reply = gateway.openai().embeddings.create(
        model=MODEL, input=["a river", "a weir"], extra_headers=headers
    )
    assert [len(item.embedding) for item in reply.data] == [576, 576]
    record = gateway.record(request_id)
    assert (record["outcome"], record["output_tokens"]) == ("complete", 0)
    assert record["prompt_tokens"] == reply.usage.prompt_tokens


@each_route
def test_the_sdk_raises_when_the_engine_is_killed_mid_stream(
    servers: Servers, request_id: str, route: str
) -> None:
    llama = servers.llama_cpp()
    gateway = servers.gateway(llama)
    pieces = ROUTES[route](Call(gateway, request_id, streamed=True, max_tokens=3000, extra_body=ENDLESS))
    next(pieces)
    llama.process.kill()
    with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
        list(pieces)
    assert getattr(raised.value, "body", None), "the SDK saw a broken connection, not an error event"
    record = gateway.record(request_id)
    assert (record["outcome"], record["tokens_source"]) == ("stream_broken", "estimated")
    assert record["output_tokens"] > 0


def test_load_and_the_ledger_agree_with_the_engine(servers: Servers, llama: Server) -> None:
    gateway = servers.gateway(llama)
    _, output_before = counters(llama)
    small = ["--prompt-scale", "0.03", "--output-scale", "0.03", "--rate", "3", "--duration", "2s"]
    report = json.loads(tokenweir("load", gateway.url, *small, "--json"))
    assert report["outcomes"] == {"complete": report["requests"]}
    assert report["output_tokens"] == counters(llama)[1] - output_before
    expected = {name: report[name] for name in ("requests", "prompt_tokens", "output_tokens")}
    wait_for(f"totals of {expected}", lambda: expected.items() <= gateway.api("status")["totals"].items())
    slowest = report["slowest"][0]["id"]
    ledger = ["--data-dir", str(gateway.data_dir)]
    # The admin API knows a record before it is on disk.
    wait_for("its row on disk", lambda: slowest in tokenweir("query", "SELECT id FROM requests", *ledger))
    assert slowest in tokenweir("why", slowest, *ledger)


def test_the_engines_slots_are_known_before_any_request(servers: Servers, llama: Server) -> None:
    gateway = servers.gateway(llama)
    wait_for("two slots", lambda: gateway.api("status")["backends"][0]["learned"]["slots"] == 2)


def test_metrics_pass_promtool_after_traffic(gateway: Gateway, request_id: str) -> None:
    list(chat(Call(gateway, request_id, streamed=True, max_tokens=4)))
    gateway.record(request_id)
    page = fetch(f"{gateway.admin}/metrics")
    assert "output_length_bucket=" in page
    done = subprocess.run(
        [program("promtool"), "check", "metrics"], input=page, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@streamed_or_not
@pytest.mark.parametrize("path", ["/completion", "/completions"])
def test_the_engines_own_completions_are_recorded_with_its_tokens(
    llama: Server, gateway: Gateway, request_id: str, path: str, streamed: bool
) -> None:
    before = counters(llama)
    body = {"prompt": f"A story of {request_id}", "n_predict": 9, "stream": streamed, **ENDLESS}
    assert '"stop":true' in fetch(gateway.url + path, body, {"x-request-id": request_id})
    after, record = counters(llama), gateway.record(request_id)
    assert (record["route"], record["outcome"], record["tokens_source"]) == (path, "truncated", "reported")
    assert record["prompt_tokens"] - record["cached_tokens"] == after[0] - before[0]
    assert record["output_tokens"] == after[1] - before[1] == 9


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}], "tools": [{"type": "x"}]}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": [IMAGE]}]}),
        ("/v1/chat/completions", {"messages": [{"content": "a"}]}),
        ("/v1/messages", {}),
        ("/v1/embeddings", {"input": "a"}),
    ],
)
def test_a_callers_mistake_is_invalid_although_the_engine_calls_it_its_own(
    gateway: Gateway, request_id: str, path: str, body: dict
) -> None:
    with pytest.raises(urllib.error.HTTPError, match=r"50[01]"):
        fetch(gateway.url + path, body, {"x-request-id": request_id})
    assert gateway.record(request_id)["outcome"] == "invalid"
