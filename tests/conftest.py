import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from servers import Gateway, Server, Servers


@pytest.fixture
def servers(tmp_path: Path) -> Iterator[Servers]:
    """For processes that last one test."""
    with closing(Servers(tmp_path)) as owner:
        yield owner


@pytest.fixture(scope="module")
def shared_servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Servers]:
    with closing(Servers(tmp_path_factory.mktemp("servers"))) as owner:
        yield owner


@pytest.fixture(scope="module")
def llama(shared_servers: Servers) -> Server:
    return shared_servers.llama_cpp()


@pytest.fixture(scope="module")
def gateway(shared_servers: Servers, llama: Server) -> Gateway:
    """In front of `llama`."""
    return shared_servers.gateway(llama)


@pytest.fixture
def request_id() -> str:
    return f"test-{uuid.uuid4()}"
