"""Merged embeddings on a real engine, through the official SDK."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types import CreateEmbeddingResponse
from servers import MODEL, Gateway, Server, Servers

INPUTS = [["a river"], ["bread and butter", "the price of tea in the year 1900"], ["a weir holds water back"]]
# Longer than any wait here, so a batch goes when it is full.
CONFIG = 'default_class = "batch"\nembeddings = { batch_window = "10s", batch_inputs = 4 }'


@pytest.fixture(scope="module")
def engine(shared_servers: Servers) -> Server:
    return shared_servers.llama_cpp("--embeddings", "--pooling", "mean")


@pytest.fixture
def batching(servers: Servers, engine: Server) -> Gateway:
    config = servers.folder / "weir.toml"
    config.write_text(CONFIG)
    return servers.gateway(engine, "--config", str(config))


def embed_together(gateway: Gateway, inputs: list[list[str]]) -> list[Future[CreateEmbeddingResponse]]:
    create = gateway.openai().embeddings.create
    with ThreadPoolExecutor(len(inputs)) as threads:
        return [
            threads.submit(create, model=MODEL, input=texts, extra_headers={"x-request-id": str(place)})
            for place, texts in enumerate(inputs)
        ]


def test_each_caller_gets_its_own_vectors_and_a_share_of_the_usage(batching: Gateway, engine: Server) -> None:
    merged = [call.result() for call in embed_together(batching, INPUTS)]
    alone = [engine.openai().embeddings.create(model=MODEL, input=texts) for texts in INPUTS]
    # llama.cpp's vectors vary with the rest of their batch, so each need only be nearest its own.
    got, own = (
        np.array([item.embedding for reply in side for item in reply.data]) for side in (merged, alone)
    )
    assert list((got @ own.T).argmax(axis=1)) == list(range(len(own)))
    for place, (ours, theirs) in enumerate(zip(merged, alone, strict=True)):
        assert [item.index for item in ours.data] == [item.index for item in theirs.data]
        record = batching.record(str(place))
        assert (record["prompt_tokens"], record["tokens_source"]) == (ours.usage.prompt_tokens, "estimated")
    assert sum(reply.usage.total_tokens for reply in merged) == sum(
        reply.usage.total_tokens for reply in alone
    )


def test_an_input_that_is_too_long_fails_only_its_own_request(batching: Gateway) -> None:
    *good, bad = embed_together(batching, [*INPUTS[:2], ["1 " * 5000]])
    assert [len(call.result().data) for call in good] == [1, 2]
    assert isinstance(bad.exception(), openai.APIStatusError)
    assert [batching.record(str(place))["failovers"] for place in range(3)] == [1, 1, 1]
