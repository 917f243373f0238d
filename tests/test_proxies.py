"""The gateway behind the proxies that usually stand in front of it."""

from collections.abc import Callable

import pytest
from sdk_calls import Call, chat
from servers import Server, Servers, wait_for


@pytest.mark.parametrize("proxy", [Servers.nginx, Servers.haproxy], ids=["nginx", "haproxy"])
def test_a_stream_is_not_buffered_and_a_hang_up_gets_through(
    servers: Servers, request_id: str, proxy: Callable[[Servers, Server], Server]
) -> None:
    # A token a second. The answer fits in one of nginx's buffers, so if buffered it comes only at its end.
    engine = servers.sim_engine("--speed", "0.012")
    gateway = servers.gateway(engine)
    call = Call(
        proxy(servers, gateway), request_id, streamed=True, max_tokens=15, extra_body={"ignore_eos": True}
    )
    pieces = chat(call)
    next(pieces)
    assert gateway.api(f"requests/{request_id}")["outcome"] is None
    pieces.close()
    assert gateway.record(request_id)["outcome"] == "client_gone"
    wait_for("the engine to go idle", lambda: engine.metric("vllm:num_requests_running") == 0)
    assert engine.metric("vllm:request_success_total") == 0
