"""A TCP proxy on loopback that stages a dead, slow or stream-cutting peer."""

import asyncio
import random
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from .plan import Fault

CUT_AFTER_BYTES = 5000


@dataclass
class Exchange:
    """The request now on a connection. Polls for health and metrics suffer only from a dead peer."""

    inference: bool = False
    doomed: bool = False
    answered_bytes: int = 0


class Proxy:
    def __init__(self, target: str, seed: int, narrow: bool = False) -> None:
        self.target, self.narrow = urlsplit(target), narrow
        self.chance = random.Random(seed)
        self.fault = Fault()
        self.relays: set[asyncio.Task[None]] = set()

    def set_fault(self, fault: Fault) -> None:
        self.fault = fault
        if fault.dead:
            self.drop_all()

    def drop_all(self) -> None:
        for relay in self.relays:
            relay.cancel()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        server = await asyncio.start_server(self.accept, "127.0.0.1", 0)
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            server.close()
            self.drop_all()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.fault.dead:
            writer.transport.abort()
            return
        relay = asyncio.create_task(self.relay(reader, writer))
        self.relays.add(relay)
        relay.add_done_callback(self.relays.discard)
        relay.add_done_callback(lambda _: writer.close())

    async def relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), socket.socket() as peer:
            peer.setblocking(False)
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.narrow:
                # Loopback's usual buffers would swallow a whole answer, and hide a slow reader.
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
            await asyncio.get_running_loop().sock_connect(peer, (self.target.hostname, self.target.port))
            exchange = Exchange()
            directions = [
                asyncio.create_task(self.requests(reader, peer, exchange)),
                asyncio.create_task(self.answers(peer, writer, exchange)),
            ]
            try:
                await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for direction in directions:
                    direction.cancel()
                await asyncio.gather(*directions, return_exceptions=True)

    async def requests(self, reader: asyncio.StreamReader, peer: socket.socket, exchange: Exchange) -> None:
        while data := await reader.read(65536):
            if data.startswith((b"POST /", b"GET /")):
                exchange.inference, exchange.answered_bytes = data.startswith(b"POST"), 0
                exchange.doomed = exchange.inference and self.chance.random() < self.fault.cut_share
                if exchange.inference:
                    await asyncio.sleep(self.fault.delay_seconds)
            await asyncio.get_running_loop().sock_sendall(peer, data)

    async def answers(self, peer: socket.socket, writer: asyncio.StreamWriter, exchange: Exchange) -> None:
        loop = asyncio.get_running_loop()
        while data := await loop.sock_recv(peer, 256 if self.pace(exchange) else 65536):
            writer.write(data)
            await writer.drain()
            exchange.answered_bytes += len(data)
            if exchange.doomed and exchange.answered_bytes > CUT_AFTER_BYTES:
                return
            pace = self.pace(exchange)
            await asyncio.sleep(min(len(data), 256) / pace if pace else 0)

    def pace(self, exchange: Exchange) -> int:
        return self.fault.bytes_per_second if exchange.inference else 0
