"""Sends one client's traffic, on the run's clock."""

import asyncio
import json
import random
import time
from dataclasses import dataclass
from pathlib import Path

from . import retrying
from .arrivals import Arrival, draw
from .children import child
from .plan import INCIDENT_FROM, INCIDENT_TO, LAST_ARRIVAL, Traffic

# Shrinks the 15,000 tokens that all agents share.
AGENT_SCALE = 0.2
AGENT_WARM_UP = 6


@dataclass
class Client:
    binary: str
    url: str
    model: str
    traffic: Traffic
    seed: int
    # The start of its files' names.
    stem: Path
    started: float

    async def until(self, second: float) -> None:
        await asyncio.sleep(self.started + second - time.monotonic())

    async def send(self) -> None:
        chance = random.Random(self.seed)
        if self.traffic.agents:
            return await self.agents(chance)
        arrivals = draw(self.traffic, chance)
        async with asyncio.TaskGroup() as group:
            if self.traffic.retries:
                for arrival in arrivals:
                    await self.until(arrival.second)
                    group.create_task(retrying.ask(self.url, self.model, self.traffic, arrival))
            else:
                for output in {arrival.output for arrival in arrivals}:
                    group.create_task(self.replay([each for each in arrivals if each.output == output]))

    async def replay(self, arrivals: list[Arrival]) -> None:
        first = arrivals[0]
        rows = [f"{each.second - first.second:.3f},{each.prompt},{each.output}" for each in arrivals]
        await self.until(first.second)
        await self.load(["seconds,prompt_tokens,output_tokens", *rows], first.output, [])

    async def agents(self, chance: random.Random) -> None:
        rows, output = ["session,input,shared_prev,output,gap_s"], self.traffic.output
        for session in range(4 * self.traffic.agents):
            shared, size = 0, round(self.traffic.prompt * chance.uniform(0.8, 1.2) / AGENT_SCALE)
            for _ in range(40):
                rows.append(f"s{session},{size},{shared},{output},{chance.uniform(0.5, 2.5):.2f}")
                shared, size = size, size + chance.randint(500, 1500)
        start, end = (INCIDENT_FROM, INCIDENT_TO) if self.traffic.when == "added" else (0, LAST_ARRIVAL)
        flags = ["--agents", str(self.traffic.agents), "--prompt-scale", str(AGENT_SCALE)]
        flags += ["--warm-up", f"{AGENT_WARM_UP}s", "--duration", f"{end - start - AGENT_WARM_UP}s"]
        await self.until(start)
        await self.load(rows, output, flags)

    async def load(self, rows: list[str], output: int, flags: list[str]) -> None:
        traffic, trace, log = (
            self.traffic,
            Path(f"{self.stem}-{output}.csv"),
            Path(f"{self.stem}-{output}.log"),
        )
        trace.write_text("\n".join(rows) + "\n")
        command = [self.binary, "load", self.url, "--json", "--trace", str(trace), "--seed", str(self.seed)]
        command += ["--tenant", traffic.tenant, "--class", traffic.class_name]
        command += ["--model", self.model, "--context-tokens", "131072", *flags]
        if not traffic.capped:
            command += [
                "--natural-stop",
                "--extra-body",
                json.dumps({"vllm_xargs": {"answer_tokens": output}}),
            ]
        if not traffic.stream:
            command += ["--no-stream"]
        if traffic.timeout:
            command += ["--timeout", f"{round(traffic.timeout * 1000)}ms"]
        async with child(command, log) as process:
            # It also exits 1 when nothing was answered, but then it has printed its report.
            if await process.wait() and "\n{" not in log.read_text():
                raise RuntimeError(f"load failed: see {log}")
