#!/usr/bin/env python3
"""Serves an entailment model on loopback, at /predict as Text Embeddings Inference does, for measurements.

Usage: entailment_server.py MODEL PORT. MODEL is a folder, or a name like cross-encoder/nli-deberta-v3-small.
It needs torch and transformers.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def serve(name: str, port: int) -> None:
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32).eval()
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            pairs = json.loads(self.rfile.read(int(self.headers["content-length"])))["inputs"]
            inputs = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
            with torch.no_grad():
                rows = model(**inputs).logits.float().softmax(-1).tolist()
            answer = [[{"label": a, "score": b} for a, b in zip(labels, row, strict=True)] for row in rows]
            body = json.dumps(answer).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    serve(sys.argv[1], int(sys.argv[2]))
