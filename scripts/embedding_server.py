"""Serves all-MiniLM-L6-v2 at /v1/embeddings on loopback, for tests and measurements.

Usage: embedding_server.py MODEL_DIR PORT. The model is downloaded into MODEL_DIR if it is not there.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import snapshot_download
from json_server import serve
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS, TOKENIZER = "onnx/model.onnx", "tokenizer.json"
MAX_TOKENS = 256


class Embedder:
    def __init__(self, folder: Path) -> None:
        if not all((folder / name).is_file() for name in (WEIGHTS, TOKENIZER)):
            snapshot_download(MODEL, local_dir=folder, allow_patterns=[WEIGHTS, TOKENIZER])
        tokenizer = Tokenizer.from_file(folder / TOKENIZER)
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(folder / WEIGHTS, options)

    def embed(self, text: str) -> list[float]:
        """The mean over the tokens, at unit length, as the model's card prescribes."""
        ids = np.array([self.tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self.session.run(None, inputs)[0][0].mean(axis=0)
        return list((mean / np.linalg.norm(mean)).tolist())

    def answer(self, request: dict[str, Any]) -> object:
        texts = request["input"]
        vectors = map(self.embed, [texts] if isinstance(texts, str) else texts)
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"object": "list", "model": MODEL, "data": data}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    serve(Embedder(Path(sys.argv[1])).answer, int(sys.argv[2]))
