"""How each proxy is installed, configured and started."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request

from .rig import RunError, fetch, pinned

ROOT = Path(__file__).resolve().parents[2]
ROUTERS = ("vllm-router", "smg")
STARTUP_SECONDS = 60


@dataclass(frozen=True)
class Places:
    port: int
    admin_port: int
    upstream: str
    folder: Path
    max_streams: int


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[Places], list[str]]
    is_ours: bool = False


@dataclass(frozen=True)
class Proxy:
    address: str
    admin: str
    pid: int


def tokenweir(name: str, binary: Path, data_dir: Path | None) -> Contender:
    def command(at: Places) -> list[str]:
        ports = ["--listen", f"127.0.0.1:{at.port}", "--admin", f"127.0.0.1:{at.admin_port}"]
        ledger = ["--data-dir", str(data_dir.resolve() if data_dir else at.folder / "data")]
        return [str(binary.resolve()), "serve", "--upstream", f"http://{at.upstream}", *ports, *ledger]

    return Contender(name, command, is_ours=True)


def nginx(program: str, at: Places) -> list[str]:
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (at.folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid;
        # It starts to close connections while a sixteenth are still free.
        events {{ worker_connections {3 * at.max_streams}; }}
        http {{
            access_log off; keepalive_requests 1000000000;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            # Large prompts stay in memory.
            client_max_body_size 32m; client_body_buffer_size 1m;
            upstream engine {{ server {at.upstream}; keepalive 1024; keepalive_requests 1000000000; }}
            server {{
                listen 127.0.0.1:{at.port} backlog=4096;
                location / {{
                    proxy_pass http://engine; proxy_buffering off;
                    proxy_http_version 1.1; proxy_set_header Connection "";
                }}
            }}
        }}
    """)
    return [program, "-p", str(at.folder), "-e", "stderr", "-c", "nginx.conf"]


def haproxy(program: str, at: Places) -> list[str]:
    settings = [
        *("global", "nbthread 1", f"maxconn {at.max_streams + 70}"),
        *("listen front", "mode http", "http-reuse always", "option http-no-delay"),
        *(f"timeout {side} 10m" for side in ("connect", "client", "server")),
        f"bind 127.0.0.1:{at.port}",
        f"server engine {at.upstream}",
    ]
    (at.folder / "haproxy.cfg").write_text("\n".join(settings) + "\n")
    return [program, "-db", "-f", "haproxy.cfg"]


def router_flags(at: Places) -> list[str]:
    """Round robin is their cheapest policy."""
    return [
        *("--host", "127.0.0.1", "--port", str(at.port)),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", str(at.admin_port)),
        *("--worker-urls", f"http://{at.upstream}", "--worker-startup-check-interval", "1"),
        *("--policy", "round_robin", "--log-level", "error"),
    ]


def vllm_router(program: str, at: Places) -> list[str]:
    return [program, *router_flags(at)]


def smg(program: str, at: Places) -> list[str]:
    unlimited = ["--max-concurrent-requests", "0"]
    return [
        program,
        "launch",
        *router_flags(at),
        "--backend",
        "vllm",
        "--disable-tokenizer-autoload",
        *unlimited,
    ]


PEERS = {"nginx": nginx, "haproxy": haproxy, "vllm-router": vllm_router, "smg": smg}


def peer(name: str) -> Contender:
    """Installs it first, unless it is on PATH."""
    script = 'source scripts/tools.sh && install_peer "$0" >&2 && command -v "$0"'
    program = (
        shutil.which(name)
        or subprocess.run(
            ["bash", "-c", script, name], cwd=ROOT, stdout=subprocess.PIPE, text=True
        ).stdout.strip()
    )
    if not program:
        raise RunError(f"{name} could not be installed; put it on PATH, or leave it out of --peers")
    return Contender(name, lambda at: PEERS[name](program, at))


@contextmanager
def start(contender: Contender, core: int, upstream: str, max_streams: int) -> Iterator[Proxy]:
    """Yields once it has relayed a request."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, admin_port = one.getsockname()[1], other.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TOKENWEIR_")}
    chat = {"model": "smollm2", "messages": [{"role": "user", "content": "@@0-0-0"}]}
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    # A stricter class would go on shaping tokenweir's gates during the trial.
    headers = {"content-type": "application/json", "x-weir-class": "batch"}
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w") as log:
        command = contender.command(Places(port, admin_port, upstream, Path(folder), max_streams))
        # The routers take seconds to leave, and have no ledger to close.
        grace = 30 if contender.is_ours else 0
        with pinned(core, command, grace, cwd=folder, env=environment, stdout=log, stderr=log) as process:
            deadline = time.monotonic() + STARTUP_SECONDS
            while True:
                try:
                    fetch(Request(url, json.dumps(chat).encode(), headers), timeout=STARTUP_SECONDS).close()
                    break
                except OSError as error:
                    if process.poll() is not None or time.monotonic() > deadline:
                        said = Path(log.name).read_text(errors="replace")[-2000:]
                        raise RunError(f"{contender.name} did not start ({error}):\n{said}") from error
                    time.sleep(0.05)
            yield Proxy(f"127.0.0.1:{port}", f"127.0.0.1:{admin_port}", process.pid)
