#!/usr/bin/env python3
"""Measures tokenweir's estimate of prefill against a running vLLM's own report, which it is not shown.

Start vLLM with `--enable-per-request-metrics`. A relay between the two notes each report and renames its
field. Arguments after `--` go to `tokenweir load`.
"""

import argparse
import asyncio
import json
import math
import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from processes import serving

REQUEST_ID = re.compile(rb"^x-request-id: *(\S+)", re.IGNORECASE | re.MULTILINE)
REPORTED_PREFILL = re.compile(rb'"time_to_first_token_ms":([0-9.]+)')


async def pipe(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, edit: Callable[[bytes], bytes]
) -> None:
    with suppress(ConnectionError):
        while data := await source.read(65536):
            sink.write(edit(data))
            await sink.drain()
    sink.close()


async def start_relay(engine: str, reported: dict[str, float]) -> asyncio.Server:
    async def relay(client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter) -> None:
        url = urlsplit(engine)
        engine_reader, engine_writer = await asyncio.open_connection(url.hostname, url.port)
        request_id = ""

        def note_request(data: bytes) -> bytes:
            nonlocal request_id
            if found := REQUEST_ID.search(data):
                request_id = found[1].decode()
            return data

        def hide_report(data: bytes) -> bytes:
            if found := REPORTED_PREFILL.search(data):
                reported[request_id] = float(found[1])
            return data.replace(b'"metrics":', b'"unknown":')

        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                pipe(client_reader, engine_writer, note_request),
                pipe(engine_reader, client_writer, hide_report),
            )

    return await asyncio.start_server(relay, "127.0.0.1", 0)


def summary(errors: list[float]) -> str:
    def rank(share: float) -> float:
        return sorted(errors)[math.ceil(share * len(errors)) - 1]

    within = sum(error <= 0.1 for error in errors) / len(errors)
    return f"median {rank(0.5):.1%}, p90 {rank(0.9):.1%}; {within:.0%} of requests within 10%"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as http://127.0.0.1:8000")
    parser.add_argument("--binary", default="target/release/tokenweir")
    parser.add_argument("--observe", action="store_true")
    parser.add_argument("load_flags", nargs="*")
    arguments = parser.parse_intermixed_args()

    reported: dict[str, float] = {}
    relay = await start_relay(arguments.engine, reported)
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--upstream", f"http://127.0.0.1:{relay.sockets[0].getsockname()[1]}", "--data-dir", folder]
        with serving(arguments.binary, *flags, f"--observe={arguments.observe}") as address:
            await asyncio.sleep(2)
            load = [arguments.binary, "load", f"http://{address}", *arguments.load_flags]
            await asyncio.to_thread(subprocess.run, load, stdout=subprocess.DEVNULL, check=True)
        sql = "SELECT id, prefill_ms, ttft_ms FROM requests WHERE split_source = 'estimated' AND ttft_ms > 0"
        answer = subprocess.check_output([arguments.binary, "query", "--json", "--data-dir", folder, sql])

    rows = [row for row in json.loads(answer)["rows"] if row[0] in reported]
    if not rows:
        raise SystemExit("The engine timed no streamed request. Does it have --enable-per-request-metrics?")
    errors = [(abs(estimate - reported[name]), reported[name], ttft) for name, estimate, ttft in rows]
    print(f"{len(errors)} requests")
    print("Error over the reported prefill:", summary([error / prefill for error, prefill, _ in errors]))
    print("Error over the request's TTFT:  ", summary([error / ttft for error, _, ttft in errors]))


if __name__ == "__main__":
    asyncio.run(main())
