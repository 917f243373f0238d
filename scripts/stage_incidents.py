#!/usr/bin/env python3
"""Stages labelled incidents on running engines, each behind a fresh gateway.

OUT/NAME gets the gateway's data/ and config.toml, logs/, and, if the run finished, truth.json.
"""

import argparse
import asyncio
import signal
import sys
import tomllib
from pathlib import Path

from incidents.engines import Engine, Pool
from incidents.plan import Incident, read_set
from incidents.run import stage


def engine_list(text: str) -> list[Engine]:
    parts = [each.rpartition(":") for each in text.split(",")]
    if not all(url.startswith("http://") and not profile.isdigit() for url, _, profile in parts):
        raise argparse.ArgumentTypeError("write each as http://HOST:PORT:PROFILE")
    return [Engine(url.rstrip("/"), profile) for url, _, profile in parts]


async def run_one(arguments: argparse.Namespace, pool: Pool, incident: Incident) -> bool:
    try:
        extra = {}
        if arguments.extra_config:
            extra = tomllib.loads((arguments.extra_config / f"{incident.name}.toml").read_text())
        async with pool.lend(incident.profile, extra.pop("replicas", incident.replicas)) as engines:
            await stage(arguments.binary, incident, extra, engines, arguments.out.resolve() / incident.name)
    except (Exception, SystemExit) as error:
        print(f"{incident.name} FAILED: {error!r}", flush=True)
        return False
    print(f"{incident.name} done on {', '.join(engine.profile for engine in engines)}", flush=True)
    return True


async def run_all(arguments: argparse.Namespace, incidents: list[Incident]) -> bool:
    pool = Pool(arguments.engines)
    # Pairs go first, while engines are free together.
    ordered = sorted(incidents, key=lambda incident: -incident.replicas)
    runs = [asyncio.create_task(run_one(arguments, pool, incident)) for incident in ordered]

    def stop() -> None:
        for run in runs:
            if not run.cancelling():
                run.cancel()

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    return all(result is True for result in await asyncio.gather(*runs, return_exceptions=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="tokenweir, for the gateway and the load")
    parser.add_argument("--engines", required=True, type=engine_list, metavar="URL:PROFILE,...")
    parser.add_argument("--set", required=True, type=Path, help="such as scripts/incidents/seen.toml")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--only", metavar="NAME,...")
    parser.add_argument(
        "--extra-config", type=Path, metavar="DIR", help="run those with a NAME.toml to merge"
    )
    arguments = parser.parse_args()
    incidents = read_set(arguments.set)
    if arguments.only:
        names = set(arguments.only.split(","))
        if unknown := names - {incident.name for incident in incidents}:
            parser.error(f"{arguments.set} has no {', '.join(sorted(unknown))}")
        incidents = [incident for incident in incidents if incident.name in names]
    if arguments.extra_config:
        incidents = [each for each in incidents if (arguments.extra_config / f"{each.name}.toml").is_file()]
    if not incidents:
        parser.error("no incident is left to run")
    sys.exit(0 if asyncio.run(run_all(arguments, incidents)) else 1)


if __name__ == "__main__":
    main()
