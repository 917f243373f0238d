"""Serves all-MiniLM-L6-v2 at /v1/embeddings on loopback, for tests and measurements.

Usage: embedding_server.py MODEL_DIR PORT. The model is downloaded into MODEL_DIR if it is not there.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import snapshot_download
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


def serve(embedder: Embedder, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply({})

        def do_POST(self) -> None:
            texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
            vectors = map(embedder.embed, [texts] if isinstance(texts, str) else texts)
            data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
            self.reply({"object": "list", "model": MODEL, "data": data})

        def reply(self, answer: object) -> None:
            body = json.dumps(answer).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    serve(Embedder(Path(sys.argv[1])), int(sys.argv[2]))
