"""Plays clients and faults at once, and then checks the gateway's books against the clients'."""

import itertools
import random
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from servers import Servers, wait_for

from chaos.clients import MANNERS, SLOW_MANNERS, Seen, ask
from chaos.faults import Engine, Fault, Host

ENGINES = 3
CLIENTS = 10


class Chaos:
    """The seed decides each client's requests and the faults' order, but not how they interleave."""

    def __init__(self, servers: Servers, seed: int) -> None:
        self.seed = seed
        self.engines = [Engine(servers, seed + number) for number in range(ENGINES)]
        self.host = Host(servers, self.engines)
        self.gateway = self.host.gateway
        self.seen: list[Seen] = []
        self.faults_played = 0

    def play(self, seconds: float, rest: float = 0.05) -> None:
        """For at least this long, and until every fault has had its turn. Clients `rest` between requests."""
        end, over = time.monotonic() + seconds, threading.Event()

        def client(number: int) -> None:
            draw, count = random.Random(f"{self.seed} client {number}"), 0
            while not over.wait(draw.uniform(0, 2 * rest)):
                manners = draw.choices(list(MANNERS), list(MANNERS.values()))
                manner = SLOW_MANNERS[number] if number < len(SLOW_MANNERS) else manners[0]
                self.seen.append(ask(self.gateway, f"{number}-{(count := count + 1)}", manner, draw))

        def trouble(faults: list[Fault], turn: int, of: int) -> None:
            """Plays every `of`th fault of a deck that is shuffled for each round."""
            deck, draw = random.Random(f"{self.seed} deck"), random.Random(f"{self.seed} {turn} of {of}")
            dealt = enumerate(fault for _ in itertools.count() for fault in deck.sample(faults, len(faults)))
            for place, fault in itertools.islice(dealt, turn, None, of):
                if place >= len(faults) and time.monotonic() > end:
                    return
                time.sleep(draw.uniform(0.2, 1))
                with fault():
                    time.sleep(draw.uniform(0.2, 2))
                self.faults_played += 1

        lanes = [(engine.faults(), turn, ENGINES) for turn, engine in enumerate(self.engines)]
        lanes += [(self.host.faults(), 0, 1), (self.host.reloads(), 0, 1)]
        with ThreadPoolExecutor(CLIENTS + len(lanes)) as threads:
            clients = [threads.submit(client, number) for number in range(CLIENTS)]
            try:
                list(threads.map(lambda lane: trouble(*lane), lanes))
            finally:
                over.set()
            for each in clients:
                each.result()

    def settle(self) -> Counter[str]:
        """Stops the gateway, fails on any difference, and counts the requests by how they ended."""
        gateway = self.gateway
        wait_for("every backend", lambda: all(each["healthy"] for each in gateway.api("status")["backends"]))
        # An engine's fault usually ends such a client's answer first, so one more is tried in the calm.
        self.seen.append(ask(gateway, "unread", "never reads", random.Random(self.seed)))
        self.seen.append(last := ask(gateway, "last", "streams", random.Random(self.seed)))
        assert last.usage, last

        wait_for("the last records", lambda: gateway.api("status")["open"] == 0)
        wait_for("the last commit", lambda: gateway.api("status")["ledger"]["backlog"] == 0)
        status = gateway.api("status")
        assert (status["queued"], status["in_flight"], status["held_bytes"]) == (0, 0, 0)
        for each in status["backends"]:
            assert each["load"]["tokens_in_flight"] == each["kv_tokens_used"] == 0, each
        for engine in self.engines:
            wait_for("an idle engine", lambda: engine.server.metric("vllm:num_requests_running") == 0)  # noqa: B023
        counted = {name: gateway.metric(f"tokenweir_{name}_total") for name in status["totals"]}

        gateway.process.terminate()
        assert gateway.process.wait(60) == 0
        assert "panicked" not in gateway.log.read_text(errors="replace")
        with closing(sqlite3.connect(gateway.data_dir / "ledger.db")) as ledger:
            assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            ledger.row_factory = sqlite3.Row
            rows = [dict(row) for row in ledger.execute("SELECT * FROM requests")]
        assert sorted(row["id"] for row in rows) == sorted(seen.id for seen in self.seen)
        row_of = {row["id"]: row for row in rows}
        tokens = [_received(seen, row_of[seen.id]) for seen in self.seen]
        prompt, output = map(sum, zip(*tokens, strict=True))
        tally = {"requests": len(self.seen), "prompt_tokens": prompt, "output_tokens": output}
        assert status["totals"] == counted == tally
        return Counter(row["reason"] or row["cache"] or row["outcome"] for row in rows)


def _received(seen: Seen, row: dict[str, Any]) -> tuple[int, int]:
    """The prompt and output tokens that a client got, once its record is found to agree with it."""
    both = f"{seen}\n{row}"
    assert (seen.usage is not None) == (row["outcome"] in ("complete", "truncated")), both
    assert seen.status in (None, row["status"]), both
    assert seen.code in (None, row["reason"]), both
    assert 0 <= row["total_ms"] < 600_000, both
    if seen.usage:
        assert seen.usage == (row["prompt_tokens"], row["output_tokens"]), both
        return seen.usage
    # A client cannot know the prompt's length without the usage, nor what was on its way when it left.
    output = seen.streamed_tokens if seen.read_to_the_end else row["streamed"] * row["output_tokens"]
    assert seen.streamed_tokens <= output == row["streamed"] * row["output_tokens"], both
    return (row["prompt_tokens"] if output else 0, output)
