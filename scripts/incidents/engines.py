"""Lends engines to incidents, and makes each ready for a run."""

import asyncio
import json
import time
import urllib.error
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from admission.engine import BUSY_GAUGES, engine_sum


@dataclass(frozen=True)
class Engine:
    url: str
    profile: str

    def prepare(self) -> str:
        """Waits until it is idle, clears its prefix cache, and gives its model's name."""
        deadline = time.monotonic() + 120
        while engine_sum(self.url, BUSY_GAUGES) > 0:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.url} is busy with other work")
            time.sleep(0.5)
        try:
            urllib.request.urlopen(f"{self.url}/reset_prefix_cache", b"", timeout=30).close()
        except urllib.error.HTTPError as error:
            # Without the route, old prompts stay cached, but no run repeats their text.
            if error.code not in (404, 405):
                raise
        with urllib.request.urlopen(f"{self.url}/v1/models", timeout=30) as reply:
            return str(json.load(reply)["data"][0]["id"])


class Pool:
    def __init__(self, engines: list[Engine]) -> None:
        self.engines, self.free = engines, list(engines)
        self.changed = asyncio.Condition()

    def choose(self, profile: str, count: int) -> list[Engine]:
        """Other profiles serve only where the pool has too few of this one."""
        matching = [engine for engine in self.engines if engine.profile == profile]
        others = [engine for engine in self.free if engine.profile != profile]
        chosen = [engine for engine in matching if engine in self.free][:count]
        chosen += others[: max(0, count - len(matching))]
        return chosen if len(chosen) == count else []

    @asynccontextmanager
    async def lend(self, profile: str, count: int) -> AsyncIterator[list[Engine]]:
        if count > len(self.engines):
            raise ValueError(f"it needs {count} engines")
        async with self.changed:
            chosen = await self.changed.wait_for(lambda: self.choose(profile, count))
            self.free = [engine for engine in self.free if engine not in chosen]
        try:
            yield chosen
        finally:
            async with self.changed:
                self.free += chosen
                self.changed.notify_all()
