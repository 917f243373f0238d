"""A client that times out and tries again at once, which `load` never does."""

import asyncio
import json
import random
from contextlib import closing, suppress
from urllib.parse import urlsplit

from admission.prediction import WORDS

from .arrivals import Arrival
from .plan import Traffic


async def attempt(url: str, traffic: Traffic, body: bytes, number: int) -> bool:
    address = urlsplit(url)
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nhost: {address.netloc}\r\nconnection: close\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n"
        f"x-weir-tenant: {traffic.tenant}\r\nx-weir-class: {traffic.class_name}\r\n"
        f"x-stainless-retry-count: {number}\r\n\r\n"
    )
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with closing(writer):
        writer.write(head.encode() + body)
        reply = await reader.read()
    return reply.startswith(b"HTTP/1.1 200") and b'"error"' not in reply


async def ask(url: str, model: str, traffic: Traffic, arrival: Arrival) -> None:
    prompt = " ".join(random.choices(WORDS, k=arrival.prompt)) + f" Answer in {arrival.output} words."
    request = {
        "model": model,
        "messages": [{"role": "user", "content": prompt}],
        "stream": traffic.stream,
        "max_tokens": 2 * arrival.output + 16,
        "vllm_xargs": {"answer_tokens": arrival.output},
    }
    body = json.dumps(request).encode()
    for number in range(traffic.retries + 1):
        with suppress(OSError):
            if await asyncio.wait_for(attempt(url, traffic, body, number), traffic.timeout or None):
                return
        await asyncio.sleep(0.2)
