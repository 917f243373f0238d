"""How often the semantic cache gives a right and a wrong answer, on model-labelled pairs of questions.

Run it, after `source scripts/tools.sh`, to print the table in docs/sharing.md.
Given the URL of an entailment model, it prints the hits with that check instead: first for the half of
the questions that the settings were chosen on, and then for the other.
"""

import contextlib
import io
import json
import re
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from servers import MODEL, Gateway, Server, Servers, fetch

QUESTIONS = Path(__file__).parent.parent / "testdata" / "near_misses" / "questions.txt"
RIGHT = ["retyped", "paraphrase"]
WRONG = ["negation", "number", "name", "lower-case name", "word"]
THRESHOLDS = [0.9, 0.95, 0.98, 0.99, 0.995]


@dataclass(frozen=True)
class Pair:
    kind: str
    first: str
    second: str


def read_pairs() -> Iterator[Pair]:
    for block in QUESTIONS.read_text().split("\n\n")[1:]:
        question, *variants = block.splitlines()
        for variant in variants:
            kind, text = variant.split(": ", 1)
            if " => " in text:
                old, new = text.split(" => ")
                text, replaced = re.subn(rf"\b{re.escape(old)}", new, question, count=1)
                assert replaced, variant
            yield Pair(kind, question, text)
            if kind == "name":
                yield Pair("lower-case name", question.lower(), text.lower())


def semantic_gateway(servers: Servers, engine: Server, endpoint: Server, settings: str = "") -> Gateway:
    config = servers.folder / f"{uuid.uuid4()}.toml"
    config.write_text(f'[sharing.semantic]\nurl = "{endpoint.url}"\ntimeout = "60s"\n{settings}')
    return servers.gateway(engine, "--config", str(config))


def hits(gateway: Gateway, pairs: list[Pair]) -> list[Pair]:
    """The pairs whose second question got the answer to the first. Each pair has a tenant of its own."""
    chat = gateway.openai().chat.completions.with_raw_response

    def cache_use(tenant: str, question: str) -> str | None:
        reply = chat.create(
            model=MODEL,
            messages=[{"role": "user", "content": question}],
            temperature=0,
            max_tokens=1,
            extra_headers={"x-weir-tenant": tenant},
        )
        return reply.headers.get("x-weir-cache")

    def is_hit(pair: Pair) -> bool:
        tenant = str(uuid.uuid4())
        assert cache_use(tenant, pair.first) is None
        return cache_use(tenant, pair.second) == "similar"

    with ThreadPoolExecutor(4) as threads:
        return list(compress(pairs, threads.map(is_hit, pairs)))


def similarities(endpoint: Server, pairs: list[Pair]) -> dict[Pair, float]:
    texts = list({text for pair in pairs for text in (pair.first, pair.second)})
    data = json.loads(fetch(f"{endpoint.url}/v1/embeddings", {"input": texts}))["data"]
    unit = {text: np.array(item["embedding"]) for text, item in zip(texts, data, strict=True)}
    return {pair: float(unit[pair.first] @ unit[pair.second]) for pair in pairs}


def measure(servers: Servers) -> Iterator[str]:
    engine, endpoint, pairs = servers.sim_engine(), servers.embedder(), list(read_pairs())
    for check in sys.argv[1:]:
        questions = list(dict.fromkeys(pair.first.lower() for pair in pairs))
        found = hits(semantic_gateway(servers, engine, endpoint, f'check.url = "{check}"'), pairs)
        for half in (questions[::2], questions[1::2]):
            yield str(dict(Counter(pair.kind for pair in found if pair.first.lower() in half)))
        return
    similarity = similarities(endpoint, pairs)
    near = [pair for pair in pairs if similarity[pair] >= THRESHOLDS[0]]
    matched = hits(semantic_gateway(servers, engine, endpoint, f"threshold = {THRESHOLDS[0]}"), near)
    yield f"Pairs: {dict(Counter(pair.kind for pair in pairs))}"
    yield " | ".join(["match_details", "threshold", *RIGHT, *WRONG])
    for match_details, candidates in (("false", near), ("true", matched)):
        for threshold in THRESHOLDS:
            counts = Counter(pair.kind for pair in candidates if similarity[pair] >= threshold)
            yield " | ".join(map(str, [match_details, threshold, *(counts[kind] for kind in RIGHT + WRONG)]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        owner = Servers(Path(folder))
        try:
            for line in measure(owner):
                print(line, flush=True)
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                owner.close()
