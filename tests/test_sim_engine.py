"""The simulated engine, as other people's programs see it."""

import json
import subprocess

import pytest
from sdk_calls import ROUTES, Call, chat
from servers import MODEL, Server, Servers, fetch, program, tokenweir


@pytest.fixture(scope="module")
def engine(shared_servers: Servers) -> Server:
    return shared_servers.sim_engine("--speed", "20", "--cached-token-details", "--per-request-metrics")


@pytest.mark.parametrize("route", ROUTES)
def test_the_sdks_read_the_same_answer_streamed_and_whole(
    engine: Server, request_id: str, route: str
) -> None:
    streamed, whole = (Call(engine, request_id, streamed, max_tokens=6) for streamed in (True, False))
    pieces = list(ROUTES[route](streamed))
    assert len(pieces) == 6
    assert ["".join(pieces)] == list(ROUTES[route](whole))
    assert streamed.usage is not None
    assert streamed.usage == whole.usage


def test_a_rerank_through_the_gateway_is_counted(servers: Servers, engine: Server, request_id: str) -> None:
    gateway = servers.gateway(engine)
    body = {"model": MODEL, "query": "a weir", "documents": ["some bread", "a weir in a river"]}
    reply = json.loads(fetch(f"{gateway.url}/v1/rerank", body, {"x-request-id": request_id}))
    assert reply["results"][0]["index"] == 1
    record = gateway.record(request_id)
    assert (record["outcome"], record["prompt_tokens"]) == ("complete", reply["usage"]["total_tokens"])


def test_its_metrics_parse_and_read_as_vllms(engine: Server, request_id: str) -> None:
    list(chat(Call(engine, request_id, streamed=True, max_tokens=4)))
    page = fetch(f"{engine.url}/metrics")
    done = subprocess.run(
        [program("promtool"), "check", "metrics"], input=page, capture_output=True, text=True
    )
    # promtool objects to these two habits of the real names, and must find nothing else.
    habits = ("should not contain ':'", 'should not have "_total" suffix')
    assert [line for line in done.stderr.splitlines() if not line.endswith(habits)] == []
    probed = json.loads(tokenweir("probe", engine.url, "--json"))
    assert (probed["engine"], probed["signals"]["kv_size_tokens"]) == ("vllm", 400_000)
    assert probed["signals"]["mean_ttft_ms"] > 0
