"""Each limit of docs/limits.md, on a gateway that would be ended for taking more than its cap on memory."""

import gzip
import itertools
import json
import os
import resource
import socket
import socketserver
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import pytest
from servers import PATIENCE_SECONDS, Gateway, Servers, program, wait_for
from stubs import Handler, serving

MIB = 1 << 20
CAP_MIB = 256
CONFIG = """
gates.enabled = false
limits = { max_body = "8MiB", max_held = "64MiB", max_connections = 200 }
"""
ANSWER = b'{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":1,"completion_tokens":1}}'


def over_the_cap(byte: bytes = b"x") -> Iterator[bytes]:
    return itertools.repeat(byte * MIB, CAP_MIB + 16)


class Engine(socketserver.ThreadingTCPServer):
    """It answers as the request's `x-request-id` says."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Answer)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.has_huge_metrics = False
        self.released = threading.Event()


class Answer(Handler):
    server: Engine

    def do_GET(self) -> None:
        if self.path == "/metrics":
            self.send("text/plain", over_the_cap(b"#") if self.server.has_huge_metrics else [])
        else:
            self.send("application/json", [b'{"data":[{"id":"m"}]}'])

    def do_POST(self) -> None:
        self.body()
        match self.headers["x-request-id"]:
            case "huge-event":
                end = b'"}\n\ndata: ' + ANSWER + b"\n\ndata: [DONE]\n\n"
                self.send("text/event-stream", [b'data: {"x":"', *over_the_cap(), end])
            case "huge-answer":
                self.send("application/json", [b'{"x":"', *over_the_cap(), b'",' + ANSWER[1:]])
            case "huge-head":
                self.send("x" * MIB, [ANSWER])
            case request_id:
                if request_id == "held":
                    self.server.released.wait()
                self.send("application/json", [ANSWER])

    def send(self, kind: str, pieces: Iterable[bytes]) -> None:
        with suppress(ConnectionError):
            self.wfile.write(f"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: {kind}\r\n\r\n".encode())
            self.wfile.writelines(pieces)


@pytest.fixture
def engine() -> Iterator[Engine]:
    with serving(Engine()) as server:
        yield server
        server.released.set()


def start(servers: Servers, engine: Engine, *more_limits: str) -> Gateway:
    (servers.folder / "limits.toml").write_text(CONFIG)
    # Each thread's stack counts against the cap, so their number must not follow the machine's cores.
    launcher = ["env", "TOKIO_WORKER_THREADS=2", program("prlimit"), f"--data={CAP_MIB * MIB}", *more_limits]
    return servers.gateway(engine, "--config", "limits.toml", launcher=launcher)


@pytest.fixture
def capped(servers: Servers, engine: Engine) -> Iterator[Gateway]:
    gateway = start(servers, engine)
    yield gateway
    engine.released.set()
    assert_recovers(gateway)
    print(f"peak memory {gateway.memory_mib('VmHWM'):.0f} MiB")


def assert_recovers(gateway: Gateway) -> None:
    wait_for("an answer", lambda: post(gateway, chat()).status == 200)
    wait_for("no open request", lambda: gateway.api("status")["open"] == 0)
    status = gateway.api("status")
    assert (status["queued"], status["in_flight"], status["held_bytes"]) == (0, 0, 0)


def chat(size: int = 0, more: str = "") -> bytes:
    """Padded with spaces to `size`."""
    return f'{{"model":"m","messages":[{{"role":"user","content":"hi"}}]{more}}}'.encode().ljust(size)


def post(
    gateway: Gateway, body: bytes | Iterable[bytes], request_id: str = "plain", **headers: str
) -> HTTPResponse:
    connection = HTTPConnection(*gateway.address, timeout=PATIENCE_SECONDS)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request("POST", "/v1/chat/completions", body, {"x-request-id": request_id, **named})
    return connection.getresponse()


def refusal(response: HTTPResponse) -> str:
    error = json.load(response)["error"]
    return f"{response.status} {error['code']}: {error['message']}"


def test_body_size(capped: Gateway) -> None:
    too_large = f"413 body_too_large: the request body is over limits.max_body, which is {8 * MIB} bytes"
    assert post(capped, chat(8 * MIB)).status == 200
    assert refusal(post(capped, chat(8 * MIB + 1))) == too_large
    assert refusal(post(capped, over_the_cap())) == too_large
    inflates_to_a_gib = gzip.compress(bytes(MIB)) * 1024
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda _: post(capped, inflates_to_a_gib, content_encoding="gzip"), range(8))
        assert {refusal(answer) for answer in answers} == {too_large}


def test_json_depth(capped: Gateway) -> None:
    def nested(depth: int) -> bytes:
        return chat(more=',"x":' + "[" * (depth - 1) + "]" * (depth - 1))

    assert post(capped, nested(256)).status == 200
    for depth in (257, 3_000_000):
        refused = refusal(post(capped, nested(depth)))
        assert refused.startswith("400 malformed_body")
        assert "nested more than 256 deep" in refused


def test_headers(capped: Gateway) -> None:
    assert post(capped, chat(), cookie="x" * 60_000).status == 200
    assert post(capped, chat(), **{f"x{number}": "x" for number in range(90)}).status == 200
    too_many = {f"x{number}": "x" for number in range(101)}
    for headers in (too_many, {"cookie": "x" * 200_000}, {"cookie": "x" * 8 * MIB}):
        response = post(capped, chat(), **headers)
        # The engine's own 431 would come with the request's id.
        assert (response.status, response.getheader("x-request-id")) == (431, None)
    assert refusal(post(capped, chat(), "huge-head")).startswith("502 engine_error")


@pytest.mark.parametrize(("request_id", "more"), [("huge-event", ',"stream":true'), ("huge-answer", "")])
def test_an_event_or_answer_of_any_size_passes(capped: Gateway, request_id: str, more: str) -> None:
    response = post(capped, chat(more=more), request_id)
    assert sum(map(len, iter(lambda: response.read(MIB), b""))) > sum(map(len, over_the_cap()))
    record = capped.record(request_id)
    assert (record["outcome"], record["tokens_source"]) == ("complete", "reported")


def test_scrape_size(servers: Servers, engine: Engine) -> None:
    engine.has_huge_metrics = True
    gateway = start(servers, engine)
    error = wait_for("a failed scrape", lambda: gateway.api("engines")["engines"][0]["metrics_error"])
    assert "16" in error, error
    assert_recovers(gateway)


def test_bytes_held(capped: Gateway, engine: Engine) -> None:
    body, answers = chat(8 * MIB - 1024), []
    with ThreadPoolExecutor(40) as threads, ExitStack() as cleanup:
        cleanup.callback(engine.released.set)
        for _ in range(40):
            threads.submit(lambda: answers.append(post(capped, body, "held")))
        wait_for("a verdict on each", lambda: len(answers) + capped.api("status")["in_flight"] == 40)
        assert 0 < capped.api("status")["held_bytes"] <= 64 * MIB
        assert {refusal(answer).split(":")[0] for answer in answers} == {"503 gateway_full"}
        assert all(answer.getheader("retry-after") for answer in answers)


def test_connections(capped: Gateway) -> None:
    with ExitStack() as held:
        for _ in range(200):
            held.enter_context(socket.create_connection(capped.address))
        for _ in range(200):
            assert refusal(post(capped, chat())).startswith(
                "503 gateway_full: the gateway is at limits.max_conn"
            )


def test_a_low_limit_on_open_files_lowers_the_connections(servers: Servers, engine: Engine) -> None:
    gateway, answers = start(servers, engine, "--nofile=128"), []
    with ThreadPoolExecutor(150) as threads, ExitStack() as cleanup:
        cleanup.callback(engine.released.set)
        for _ in range(150):
            threads.submit(lambda: answers.append(refusal(post(gateway, chat(), "held"))))
        wait_for("a verdict on each", lambda: len(answers) + gateway.api("status")["in_flight"] == 150)
        assert {answer.split(":")[0] for answer in answers} == {"503 gateway_full"}
    assert_recovers(gateway)
    assert "limit on open files" in gateway.log.read_text()


def test_with_no_descriptor_left_the_gateway_refuses_and_blames_no_engine(capped: Gateway) -> None:
    connection = HTTPConnection(*capped.address, timeout=PATIENCE_SECONDS)

    def ask() -> HTTPResponse:
        connection.request("POST", "/v1/chat/completions", chat())
        return connection.getresponse()

    assert ask().read() == ANSWER
    before = resource.prlimit(capped.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(capped.process.pid, resource.RLIMIT_NOFILE, (3, before[1]))
    with socket.create_connection(capped.address):
        wait_for("a failed accept", lambda: "cannot accept connections" in capped.log.read_text())
        # For long enough that health checks find no descriptor either.
        for _ in range(6):
            assert refusal(ask()).startswith("503 gateway_full")
            time.sleep(0.5)
    resource.prlimit(capped.process.pid, resource.RLIMIT_NOFILE, before)
    assert_recovers(capped)
    assert {event["kind"] for event in capped.api("events")["events"]} <= {"config", "seen"}


def test_on_one_core_every_other_thread_gives_way_to_the_relay(servers: Servers, engine: Engine) -> None:
    one_core = [program("taskset"), "--cpu-list", str(min(os.sched_getaffinity(0)))]
    gateway = servers.gateway(engine, launcher=one_core)
    assert_recovers(gateway)
    pid, found = gateway.process.pid, {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError, FileNotFoundError):
            tid = int(thread.name)
            name = "relay" if tid == pid else (thread / "comm").read_text().strip()
            found[name] = os.sched_getscheduler(tid), os.getpriority(os.PRIO_PROCESS, tid)
    inherited = os.nice(0)
    assert found.pop("relay") == (os.SCHED_OTHER, inherited)
    assert "ledger" in found
    assert all(policy == os.SCHED_BATCH and nice >= 8 for policy, nice in found.values()), found
