#!/usr/bin/env python3
"""Runs real vLLM at a GPU's pace, with no GPU. Flags that are not listed here go to `vllm serve`.

The model is served as "timed", and no weights are read. The method is in docs/benchmarks.md.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
GPUS = json.loads((HERE / "gpus.json").read_text())
LONGEST_CONTEXT = 131_072


def copy_model(tokenizer: Path, folder: Path, context: int) -> None:
    """Everything but the weights, with a longer context."""
    for file in [*tokenizer.glob("*.json"), *tokenizer.glob("*.txt")]:
        shutil.copyfile(file, folder / file.name)
    for name, key in (
        ("config.json", "max_position_embeddings"),
        ("tokenizer_config.json", "model_max_length"),
    ):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {key: context}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("tokenizer", type=Path, help="a download of HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("profile", choices=GPUS)
    parser.add_argument("--vllm", default="vllm", help="the program, which must be a build for the CPU")
    parser.add_argument("--slow-file", default="", help="while this file exists, each step takes 20%% longer")
    arguments, flags = parser.parse_known_args()
    if not shutil.which(arguments.vllm):
        parser.error(f"{arguments.vllm} is not installed")
    if not (arguments.tokenizer / "tokenizer.json").is_file():
        parser.error(f"{arguments.tokenizer} has no tokenizer.json")
    gpu = GPUS[arguments.profile]
    context = min(LONGEST_CONTEXT, gpu["kv_tokens"] - 1024)
    environment = {
        "TIMED_GPU": json.dumps(gpu),
        "TIMED_SLOW_FILE": arguments.slow_file,
        "PYTHONPATH": str(HERE),
        "VLLM_TARGET_DEVICE": "cpu",
        "OMP_NUM_THREADS": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_LOOPBACK_IP": "127.0.0.1",
    }
    settings = f"""
        --served-model-name timed --host 127.0.0.1 --distributed-executor-backend timed_executor.TimedExecutor
        --enforce-eager --block-size 16 --max-model-len {context}
        --max-num-batched-tokens {gpu["step_tokens"]}
        --max-num-seqs {gpu["sequences"]}
        --enable-auto-tool-choice --tool-call-parser hermes --disable-uvicorn-access-log
    """
    with tempfile.TemporaryDirectory() as folder:
        copy_model(arguments.tokenizer, Path(folder), context)
        command = [arguments.vllm, "serve", folder, *settings.split(), *flags]
        with subprocess.Popen(command, env=os.environ | environment) as vllm:
            for number in signal.SIGTERM, signal.SIGINT:
                signal.signal(number, lambda *_: vllm.terminate())
    sys.exit(vllm.returncode)


if __name__ == "__main__":
    main()
