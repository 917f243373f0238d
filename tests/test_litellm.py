"""The recipe in docs/access.md, behind the real LiteLLM."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
from servers import MODEL, Servers, free_address, program, wait_for

RECIPE = (Path(__file__).parent.parent / "docs/access.md").read_text().split("## Behind LiteLLM")[1]


def block(language: str) -> str:
    found = re.search(f"```{language}\n(.*?)```", RECIPE, re.DOTALL)
    assert found
    return found[1]


def test_chat_keeps_flowing_while_batch_is_refused(servers: Servers) -> None:
    engine, address = servers.sim_engine(), free_address()
    limits = (
        "[classes.batch]\nqueue_limit = 0\n[pools.long]\nconcurrency = 1\n[pools.short]\nmax_tokens = 200\n"
    )
    config = block("toml").replace("10.0.5.0/24", "127.0.0.1").replace("env:LITELLM_WEIR_KEY", "proxy-key")
    gateway = servers.configured(config + limits, "--upstream", engine.url)
    models = block("yaml").replace("http://tokenweir:8400", gateway.url).replace("my-model", MODEL)
    # It never cools down a model's only deployment, so each gets a second, as with two gateways.
    entries, settings = models.removeprefix("model_list:\n").split("litellm_settings:")
    models = f"model_list:\n{entries}{entries.replace('127.0.0.1', 'localhost')}litellm_settings:{settings}"
    (servers.folder / "litellm.yaml").write_text(
        models + "router_settings: {num_retries: 1, allowed_fails: 1, cooldown_time: 60}\n"
    )
    variables = [
        "LITELLM_LOCAL_MODEL_COST_MAP=True",
        "LITELLM_WEIR_KEY=proxy-key",
        "LITELLM_MASTER_KEY=sk-test-1234",
    ]
    flags = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", address.split(":")[1]]
    litellm = servers.start(["env", *variables, program("litellm"), *flags], address, "tcp:")
    client = litellm.openai().with_options(api_key="sk-test-1234")

    def ask(model: str, user: str, words: int) -> str:
        messages = [{"role": "user", "content": "word " * words}]
        try:
            client.chat.completions.create(model=model, messages=messages, max_tokens=5, user=user)
        except openai.APIStatusError as error:
            return error.message
        return "served"

    assert ask("chat", "ann", 1) == "served"
    # It takes the long pool's one place.
    messages = [{"role": "user", "content": "word " * 300}]
    create = gateway.openai().with_options(api_key="proxy-key").chat.completions.create
    with create(
        model=MODEL, messages=messages, max_tokens=7000, stream=True, extra_body={"ignore_eos": True}
    ):
        with ThreadPoolExecutor(4) as callers:
            refusals = [callers.submit(ask, "batch", "etl", 300) for _ in range(4)]
            assert [ask("chat", "ann", 1) for _ in range(5)] == ["served"] * 5
            assert "served" not in [refusal.result() for refusal in refusals]
        wait_for("LiteLLM to cool batch down", lambda: "No deployments available" in ask("batch", "etl", 300))
        assert [ask("chat", "ann", 1) for _ in range(5)] == ["served"] * 5

    def seen() -> list[tuple[str, str, str]]:
        return [(row["tenant"], row["class"], row["outcome"]) for row in gateway.api("requests")["requests"]]

    wait_for("the records", lambda: seen().count(("ann", "interactive", "truncated")) == 11)
    assert ("etl", "batch", "refused") in seen()
