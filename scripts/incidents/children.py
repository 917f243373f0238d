"""Runs a program for as long as a run needs it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path


@asynccontextmanager
async def child(command: list[str], log: Path) -> AsyncIterator[asyncio.subprocess.Process]:
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(*command, stdout=output, stderr=output)
    try:
        yield process
    finally:
        try:
            with suppress(ProcessLookupError):
                process.terminate()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 30)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
