"""Stages one incident behind a fresh gateway."""

import asyncio
import json
import re
import shutil
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .children import child
from .clients import Client
from .config import as_toml, merged
from .engines import Engine
from .plan import INCIDENT_FROM, INCIDENT_TO, RUN_TO, Fault, Incident, Table
from .proxy import Proxy


async def start_gateway(stack: AsyncExitStack, binary: str, config: Table, folder: Path) -> str:
    file, log = folder / "config.toml", folder / "logs" / "gateway.log"
    file.write_text(as_toml(config))
    process = await stack.enter_async_context(child([binary, "serve", "--config", str(file)], log))
    backends = [backend["url"] for backend in config["backends"]]
    for _ in range(200):
        await asyncio.sleep(0.1)
        if process.returncode is not None:
            break
        for url in re.findall(r"http://127\.0\.0\.1:\d+", log.read_text()):
            if url not in backends:
                # Time for its first poll of the backends.
                await asyncio.sleep(1)
                return str(url)
    raise RuntimeError(f"the gateway did not start: see {log}")


async def play(clients: list[Client], faults: list[tuple[Proxy, Fault]]) -> None:
    async with asyncio.TaskGroup() as group:
        sending = [group.create_task(client.send()) for client in clients]
        await clients[0].until(INCIDENT_FROM)
        for proxy, fault in faults:
            proxy.set_fault(fault)
        await clients[0].until(INCIDENT_TO)
        for proxy, _ in faults:
            proxy.set_fault(Fault())
        await clients[0].until(RUN_TO)
        for task in sending:
            task.cancel()


def truth(incident: Incident, engines: list[Engine], observe: bool, began: datetime) -> Table:
    labels = ("name", "story", "causes", "culprit", "victim", "harm")
    times = {"run_from": 0, "incident_from": INCIDENT_FROM, "incident_to": INCIDENT_TO, "run_to": RUN_TO}
    return {
        **{key: getattr(incident, key) for key in labels},
        "labels": "model-labelled",
        "observe": observe,
        "profiles": [engine.profile for engine in engines],
        **{
            key: f"{began + timedelta(seconds=at):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
            for key, at in times.items()
        },
    }


async def stage(binary: str, incident: Incident, extra: Table, engines: list[Engine], folder: Path) -> None:
    if (folder / "logs").is_dir():
        shutil.rmtree(folder)
    (folder / "logs").mkdir(parents=True)
    models = [await asyncio.to_thread(engine.prepare) for engine in engines]
    async with AsyncExitStack() as stack:
        urls, faults = [engine.url for engine in engines], []
        if incident.fault:
            proxy = Proxy(urls[0], incident.seed)
            urls[0] = await stack.enter_async_context(proxy.serving())
            faults.append((proxy, incident.fault))
        backends = [{"url": url, "name": f"replica-{number}"} for number, url in enumerate(urls, 1)]
        config = merged(merged({"backends": backends}, incident.config), extra)
        config |= {"listen": "127.0.0.1:0", "admin": "127.0.0.1:0", "data_dir": str(folder / "data")}
        gateway = await start_gateway(stack, binary, config, folder)
        clients, began, started = [], datetime.now(UTC), time.monotonic()
        for number, traffic in enumerate(incident.traffic):
            url, seed = engines[0].url if traffic.bypass else gateway, 100 * incident.seed + number
            if traffic.read_bytes_per_second:
                proxy = Proxy(url, seed, narrow=True)
                url = await stack.enter_async_context(proxy.serving())
                faults.append((proxy, Fault(bytes_per_second=traffic.read_bytes_per_second)))
            stem = folder / "logs" / f"{number}-{traffic.tenant}"
            clients.append(Client(binary, url, models[0], traffic, seed, stem, started))
        await play(clients, faults)
    labels = truth(incident, engines, config["observe"], began)
    (folder / "truth.json").write_text(json.dumps(labels, indent=2) + "\n")
