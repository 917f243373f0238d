"""Spans from a real gateway, as the real OTLP receiver rotel decodes them."""

import importlib.util
import json
import re
import urllib.error
from collections.abc import Iterator
from email.message import Message
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from servers import MODEL, Gateway, Server, Servers, fetch, free_address, require, wait_for
from stubs import Handler, serving

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CHAT = {"model": MODEL, "max_tokens": 8, "messages": [{"role": "user", "content": "SECRET prompt"}]}
PHASES = ["receive", "prepare", "queue", "engine_wait", "prefill", "decode", "deliver"]


class Stub(ThreadingHTTPServer):
    """An engine or a receiver. It keeps each POST's headers, and gives `answers` and then completions."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Answer)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers: list[tuple[int, bytes]] = []
        self.posts: list[tuple[str, Message]] = []


class Answer(Handler):
    server: Stub

    def do_GET(self) -> None:
        known = self.path in ("/health", "/v1/models")
        self.answer(200 if known else 404, json.dumps({"data": [{"id": MODEL}]}).encode())

    def do_POST(self) -> None:
        self.body()
        self.server.posts.append((self.path, self.headers))
        whole = {"choices": [{"message": {"content": "SECRET answer"}, "finish_reason": "stop"}]}
        self.answer(
            *(self.server.answers.pop(0) if self.server.answers else (200, json.dumps(whole).encode()))
        )


@pytest.fixture
def stub() -> Iterator[Stub]:
    with serving(Stub()) as server:
        yield server


@pytest.fixture
def rotel(servers: Servers, stub: Stub) -> Server:
    package = importlib.util.find_spec("rotel")
    agent = Path(require(package.origin if package else None, "rotel")).with_name("rotel-agent")
    address = free_address()
    ports = ["--otlp-http-endpoint", address, "--otlp-grpc-endpoint", free_address()]
    logging = ["--debug-log", "traces", "--debug-log-verbosity", "detailed"]
    command = [str(agent), "start", "--exporter", "blackhole", *ports, *logging]
    # It has no route for health.
    server = servers.start(command, address, f"{stub.url}/health")
    wait_for("rotel to listen", lambda: "Starting Rotel" in server.log.read_text())
    return server


def traced(servers: Servers, engine: Server, endpoint: str, more: str = "") -> Gateway:
    config = servers.folder / "traces.toml"
    config.write_text(f'[traces]\nendpoint = "{endpoint}"\n{more}')
    return servers.gateway(engine, "--config", str(config))


def spans_after_shutdown(gateway: Gateway, rotel: Server) -> list[dict[str, str]]:
    """Each span's fields and attributes, as rotel prints them."""
    for server in (gateway, rotel):
        server.process.terminate()
        server.process.wait()
    texts = re.split(r"^Span #\d+$", rotel.log.read_text(), flags=re.M)[1:]
    return [dict(re.findall(r"^[ >-]*([^:\n]+?) *: (.*)$", text, flags=re.M)) for text in texts]


def test_a_request_and_its_phases_arrive_as_in_its_record(servers: Servers, rotel: Server) -> None:
    gateway = traced(servers, servers.sim_engine("--speed", "5"), rotel.url, 'service_name = "weir-eu"')
    headers = {"x-request-id": "one", "authorization": "Bearer SECRET", "x-weir-tags": "app=help"}
    fetch(f"{gateway.url}/v1/chat/completions", {**CHAT, "stream": True, "user": "SECRET"}, headers)
    record = gateway.record("one")
    request, *phases = spans_after_shutdown(gateway, rotel)

    expected = {
        "Trace ID": record["trace_id"],
        "Name": f"chat {MODEL}",
        "Kind": "SPAN_KIND_SERVER",
        "gen_ai.operation.name": "Str(chat)",
        "gen_ai.request.model": f"Str({MODEL})",
        "gen_ai.request.max_tokens": "Int(8)",
        "gen_ai.request.stream": "Bool(true)",
        "gen_ai.response.finish_reasons": f"Slice(Str({record['finish_reason']}))",
        "gen_ai.usage.input_tokens": f"Int({record['prompt_tokens']})",
        "gen_ai.usage.output_tokens": f"Int({record['output_tokens']})",
        "http.response.status_code": "Int(200)",
        "tokenweir.id": "Str(one)",
        "tokenweir.tag.app": "Str(help)",
    }
    assert {name: request.get(name) for name in expected} == expected
    first_chunk = request["gen_ai.response.time_to_first_chunk"]
    assert float(first_chunk.removeprefix("Double(")[:-1]) == pytest.approx(record["ttft_ms"] / 1e3)
    assert not request.get("Parent ID")
    assert "error.type" not in request

    lengths = [(span["Name"], (int(span["End time"]) - int(span["Start time"])) / 1e6) for span in phases]
    assert lengths == [(phase, record[f"{phase}_ms"]) for phase in PHASES if record[f"{phase}_ms"]]
    starts, ends = ([span[edge] for span in phases] for edge in ("Start time", "End time"))
    assert [*starts, request["End time"]] == [request["Start time"], *ends]
    assert {(span["Trace ID"], span["Parent ID"]) for span in phases} == {(record["trace_id"], request["ID"])}
    assert "service.name: Str(weir-eu)" in rotel.log.read_text()
    assert "SECRET" not in rotel.log.read_text()


def test_the_callers_context_reaches_the_engine_through_our_span(
    servers: Servers, rotel: Server, stub: Stub
) -> None:
    gateway = traced(servers, Server(rotel.process, stub.url, rotel.log), rotel.url, "sample = 0")
    url, unsampled = f"{gateway.url}/v1/chat/completions", f"00-{'1' * 32}-{CALLER}-00"
    fetch(url, CHAT, {"traceparent": unsampled})
    fetch(url, CHAT)
    stub.answers = [(500, b'{"error": {"message": "SECRET echo"}}')]
    with pytest.raises(urllib.error.HTTPError):
        fetch(url, CHAT, {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": "a=1,b=2"})
    spans = spans_after_shutdown(gateway, rotel)

    request = spans[0]
    assert {span["Trace ID"] for span in spans} == {TRACE}
    assert (request["Parent ID"], request["TraceState"]) == (CALLER, "a=1,b=2")
    assert (request["Name"], request["error.type"]) == ("chat", "Str(engine_error)")
    assert "gen_ai.usage.input_tokens" not in request
    passed, started, joined = (headers for _, headers in stub.posts)
    assert passed["traceparent"] == unsampled
    assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-00", started["traceparent"])
    assert joined.get_all("traceparent") == [f"00-{TRACE}-{request['ID']}-01"]
    assert joined["tracestate"] == "a=1,b=2"
    assert "SECRET" not in rotel.log.read_text()


def test_retries_are_bounded_and_every_lost_span_is_counted(servers: Servers, stub: Stub) -> None:
    (servers.folder / "login").write_text("Basic SECRET\n")
    login = 'headers = { Authorization = "file:login" }'
    gateway = traced(servers, servers.sim_engine("--speed", "50"), f"{stub.url}/otlp/", login)

    def send(*answers: tuple[int, bytes]) -> int:
        """Returns the request's number of spans."""
        stub.answers, request_id = list(answers), str(len(stub.posts))
        fetch(f"{gateway.url}/v1/chat/completions", CHAT, {"x-request-id": request_id})
        record = gateway.record(request_id)
        return 1 + sum(record[f"{phase}_ms"] > 0 for phase in PHASES)

    def wait_for_fates(**expected: int) -> None:
        def fates() -> dict[str, int]:
            found = re.findall(r'spans_total{fate="(\w+)"} ([1-9]\d*)', fetch(f"{gateway.admin}/metrics"))
            return {fate: int(spans) for fate, spans in found}

        wait_for(str(expected), lambda: fates() == expected)

    two_rejected = bytes([0x0A, 0x02, 0x08, 0x02])
    exported = send((503, b""), (200, two_rejected)) - 2
    wait_for_fates(exported=exported, rejected=2)
    undelivered = send((400, b""))
    wait_for_fates(exported=exported, rejected=2, undelivered=undelivered)
    assert len(stub.posts) == 3
    send(*[(503, b"")] * 99)
    gateway.process.terminate()
    assert (gateway.process.wait(), len(stub.posts)) == (0, 3 + 5)

    sent = {(path, headers["authorization"], headers["content-type"]) for path, headers in stub.posts}
    assert sent == {("/otlp/v1/traces", "Basic SECRET", "application/x-protobuf")}
    assert "cannot deliver spans" in gateway.log.read_text()
    assert "SECRET" not in gateway.log.read_text()
