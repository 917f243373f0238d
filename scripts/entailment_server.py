#!/usr/bin/env python3
"""Serves an entailment model on loopback, at /predict as Text Embeddings Inference does, for measurements.

Usage: entailment_server.py MODEL PORT. MODEL is a folder, or a name like cross-encoder/nli-deberta-v3-small.
It needs torch and transformers.
"""

import sys
from typing import Any

import torch
from json_server import serve
from transformers import AutoModelForSequenceClassification, AutoTokenizer


class Classifier:
    def __init__(self, name: str) -> None:
        torch.set_num_threads(1)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32).eval()

    def answer(self, request: dict[str, Any]) -> object:
        sides = map(list, zip(*request["inputs"], strict=True))
        inputs = self.tokenizer(*sides, padding=True, return_tensors="pt")
        with torch.no_grad():
            rows = self.model(**inputs).logits.float().softmax(-1).tolist()
        labels = self.model.config.id2label
        return [[{"label": labels[index], "score": score} for index, score in enumerate(row)] for row in rows]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    serve(Classifier(sys.argv[1]).answer, int(sys.argv[2]))
