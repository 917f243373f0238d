"""A vLLM executor that runs no model: each step lasts as long as a GPU's would, and yields filler tokens.

All else is vLLM's own: API server, tokenizer, scheduler, paged KV cache, prefix cache, preemption, metrics.
"""

import itertools
import json
import os
import random
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import ModelRunnerOutput

SLOWNESS = 1.2
WORDS = ["time", "year", "people", "way", "day", "thing", "life", "child", "world", "school", "state"]
TOOL_CALL = '<tool_call>\n{"name": "run", "arguments": {"text": "', '"}}\n</tool_call>'


@dataclass
class Sequence:
    prompt: int
    answer: Iterator[int]


class TimedExecutor(Executor):  # type: ignore[misc]
    def _init_executor(self) -> None:
        self.gpu: dict[str, float] = json.loads(os.environ["TIMED_GPU"])
        tokenizer: Any = Tokenizer.from_file(str(Path(self.model_config.model) / "tokenizer.json"))
        self.words = [tokenizer.encode(" " + word).ids[0] for word in WORDS]
        self.call_start, self.call_end = (tokenizer.encode(part).ids for part in TOOL_CALL)
        self.spec = FullAttentionSpec(
            block_size=self.cache_config.block_size, num_kv_heads=1, head_size=8, dtype=torch.float16
        )
        self.sequences: dict[str, Sequence] = {}
        self.noise = random.Random(1)
        self.step_ended = 0.0
        self.slow_file = os.environ.get("TIMED_SLOW_FILE", "")

    def answer(self, prompt: list[int], options: dict[str, Any]) -> Iterator[int]:
        """`vllm_xargs` in the request may set `answer_tokens`, and `tool_call` to make the answer one."""
        rng = random.Random(hash(tuple(prompt[-64:])))
        start, end = (self.call_start, self.call_end) if options.get("tool_call") else ([], [])
        filler = max(1, int(options.get("answer_tokens", 10**9)) - len(start) - len(end) - 1)
        words = (rng.choice(self.words) for _ in range(filler))
        return itertools.chain(start, words, end, itertools.repeat(self.model_config.hf_config.eos_token_id))

    def step_seconds(self, work: list[tuple[int, int]]) -> float:
        """`work` is (tokens computed now, tokens already in the cache) for each sequence."""
        gpu = self.gpu
        tokens = sum(new for new, _ in work)
        # Reading the weights and multiplying by them overlap, so a small batch is nearly free.
        dense: float = (gpu["weights_s"] ** 3 + (tokens * gpu["token_s"]) ** 3) ** (1 / 3)
        cache_read = sum(held + new for new, held in work) * gpu["context_s"]
        attention = sum(new * (held + new / 2) for new, held in work if new > 1) * gpu["pair_s"]
        slowness = SLOWNESS if os.path.exists(self.slow_file) else 1
        return (gpu["fixed_s"] + dense + cache_read + attention) * slowness * self.noise.gauss(1, 0.02)

    def execute_model(
        self, step: SchedulerOutput, non_block: bool = False
    ) -> ModelRunnerOutput | Future[ModelRunnerOutput]:
        for request in step.finished_req_ids:
            self.sequences.pop(request, None)
        held, made = {}, {}
        for new in step.scheduled_new_reqs:
            prompt = new.prompt_token_ids or []
            self.sequences[new.req_id] = Sequence(
                len(prompt), self.answer(prompt, new.sampling_params.extra_args or {})
            )
            held[new.req_id], made[new.req_id] = new.num_computed_tokens, 0
        cached = step.scheduled_cached_reqs
        held.update(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        made.update(zip(cached.req_ids, cached.num_output_tokens, strict=True))

        requests, sampled = list(step.num_scheduled_tokens), []
        for request, count in step.num_scheduled_tokens.items():
            sequence = self.sequences[request]
            caught_up = held[request] + count >= sequence.prompt + made[request]
            sampled.append([next(sequence.answer)] if caught_up else [])
        if requests:
            seconds = self.step_seconds(
                [(count, held[request]) for request, count in step.num_scheduled_tokens.items()]
            )
            # On a GPU the next step is scheduled while this one runs, so up to 5 ms of that is hidden.
            self.step_ended = max(self.step_ended, time.monotonic() - 0.005) + seconds
            time.sleep(max(0.0, self.step_ended - time.monotonic()))
        output = ModelRunnerOutput(requests, {request: i for i, request in enumerate(requests)}, sampled)
        if not non_block:
            return output
        future: Future[ModelRunnerOutput] = Future()
        future.set_result(output)
        return future

    def collective_rpc(self, method: str, *args: object, **kwargs: object) -> list[object]:
        answers = {
            "get_kv_cache_spec": {"model.layers.0.self_attn.attn": self.spec},
            "determine_available_memory": self.gpu["kv_tokens"]
            // self.spec.block_size
            * self.spec.page_size_bytes,
            "get_supported_tasks": ("generate",),
            "get_supported_kv_cache_layouts": ["LBHNC"],
        }
        return [] if method == "compile_or_warm_up_model" else [answers.get(method)]

    def check_health(self) -> None:
        pass
