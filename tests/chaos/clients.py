"""Clients, well and badly behaved, who each note what they saw."""

import json
import random
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from typing import Any

from servers import MODEL, PATIENCE_SECONDS, Gateway

# Each with its share of the requests.
MANNERS = {
    "streams": 10,
    "waits": 6,
    "repeats": 4,
    "trickles": 1,
    "babbles": 1,
    "vanishes while sending": 1,
    "vanishes while waiting": 1,
    "vanishes while reading": 2,
}
# These hold a client until a timeout, so they have clients of their own.
SLOW_MANNERS = ["stalls while sending", "never reads"]
ENDLESS_TOKENS = 100_000


@dataclass
class Seen:
    id: str
    manner: str
    status: int | None = None
    # Of one of the gateway's own errors.
    code: str | None = None
    # Prompt and output tokens, if the answer was whole.
    usage: tuple[int, int] | None = None
    streamed_tokens: int = 0
    read_to_the_end: bool = False


def ask(gateway: Gateway, request_id: str, manner: str, draw: random.Random) -> Seen:
    seen = Seen(request_id, manner)
    body = _body(request_id, manner, draw)
    head = {
        "host": "localhost",
        "content-length": len(body),
        "x-request-id": request_id,
        "x-weir-tenant": "twins" if manner == "repeats" else draw.choice(["a", "b", "c"]),
        "x-weir-class": "standard"
        if manner == "repeats"
        else draw.choice(["interactive", "standard", "batch"]),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in head.items())
    delay, resets = draw.uniform(0.01, 0.1), draw.random() < 0.5
    with socket.socket() as connection:
        connection.settimeout(PATIENCE_SECONDS)
        if manner == "never reads":
            # Or the kernel would take megabytes on the client's behalf.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        connection.connect(gateway.address)
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{lines}\r\n".encode())
        if manner == "trickles":
            with suppress(ConnectionError):
                for at in range(0, len(body), 16):
                    connection.sendall(body[at : at + 16])
                    time.sleep(0.02)
        else:
            connection.sendall(body[:20] if manner.endswith("while sending") else body)

        if manner == "never reads":
            gateway.record(request_id)
        elif manner in ("vanishes while sending", "vanishes while waiting"):
            time.sleep(delay)
        else:
            _read(connection, seen)
        if manner == "vanishes while reading" and resets:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return seen


def _body(request_id: str, manner: str, draw: random.Random) -> bytes:
    if manner == "babbles":
        return draw.randbytes(100)
    # An answer that cannot end, so that there is no doubt whether it came whole.
    is_endless = manner.startswith(("vanishes", "never"))
    words = " word" * (5 if manner == "trickles" else draw.randint(1, 300))
    prompt = f"{request_id}{words}. Answer in {ENDLESS_TOKENS if is_endless else draw.randint(2, 60)} words."
    body: dict[str, Any] = {"model": MODEL}
    if manner == "repeats":
        prompt, body["temperature"] = "Answer in 150 words.", 0
    if manner != "waits" and (manner != "vanishes while waiting" or draw.random() < 0.5):
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return json.dumps(body | {"messages": [{"role": "user", "content": prompt}]}).encode()


def _read(connection: socket.socket, seen: Seen) -> None:
    """A timeout is not caught: no fault may leave a client hanging."""
    with suppress(ConnectionError, HTTPException), HTTPResponse(connection) as response:
        response.begin()
        seen.status = response.status
        if "event-stream" not in response.getheader("content-type", ""):
            seen.usage = _note(response.read(), seen)
            seen.read_to_the_end = True
            return
        usage = None
        for line in response:
            if line.strip() == b"data: [DONE]":
                seen.usage = usage
            elif line.startswith(b"data: "):
                usage = _note(line.removeprefix(b"data: "), seen)
            if seen.manner == "vanishes while reading" and seen.streamed_tokens >= 3:
                return
        seen.read_to_the_end = True


def _note(text: bytes, seen: Seen) -> tuple[int, int] | None:
    """Gives the usage, if this event or body has it."""
    try:
        message = json.loads(text)
    except ValueError:
        return None
    if isinstance(code := message.get("error", {}).get("code"), str):
        seen.code = code
    seen.streamed_tokens += any(
        choice.get("delta", {}).get("content") for choice in message.get("choices", [])
    )
    usage = message.get("usage")
    return (usage["prompt_tokens"], usage["completion_tokens"]) if usage else None
