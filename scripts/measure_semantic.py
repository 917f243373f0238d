#!/usr/bin/env python3
"""Asks labelled questions through the semantic cache, one at a time in a seeded order, and scores its hits.

A hit is right if both questions have the same label. Even places in the order are for choosing settings,
and odd ones are held out. The method is in docs/sharing.md.
"""

import argparse
import csv
import json
import random
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from processes import serving


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="such as that of `tokenweir sim-engine --speed 1000`")
    parser.add_argument("questions", type=Path, help="a CSV file with the columns text and category")
    parser.add_argument(
        "--config", type=Path, required=True, help="with [sharing.semantic], and long timeouts"
    )
    parser.add_argument("--model", required=True)
    parser.add_argument("--binary", default="target/release/tokenweir")
    return parser.parse_args()


def ask_all(arguments: argparse.Namespace, texts: Iterable[str]) -> list[dict[str, Any]]:
    """Their records, in order."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--upstream", arguments.engine, "--config", str(arguments.config), "--data-dir", folder]
        with serving(arguments.binary, *flags) as address, closing(HTTPConnection(address)) as connection:
            for number, text in enumerate(texts):
                messages = [{"role": "user", "content": text}]
                body = {"model": arguments.model, "messages": messages, "temperature": 0, "max_tokens": 1}
                connection.request(
                    "POST", "/v1/chat/completions", json.dumps(body), {"x-request-id": str(number)}
                )
                connection.getresponse().read()
        lines = subprocess.check_output([arguments.binary, "export", "--data-dir", folder], text=True)
    return sorted(map(json.loads, lines.splitlines()), key=lambda record: int(record["id"]))


def main() -> None:
    arguments = parse_arguments()
    with arguments.questions.open(encoding="utf-8-sig", newline="") as file:
        questions = list(csv.DictReader(file))
    random.Random(1).shuffle(questions)
    records = ask_all(arguments, (question["text"] for question in questions))
    labels = {
        record["uid"]: question["category"] for record, question in zip(records, questions, strict=True)
    }
    for name, half in [("for choosing", records[::2]), ("held out", records[1::2])]:
        hits = [record for record in half if record["cache"]]
        wrong = sum(labels[hit["joined_to"]] != labels[hit["uid"]] for hit in hits)
        added_ms = sum(record["prepare_ms"] for record in half) / len(half)
        print(
            f"{name}: {len(half)} questions, {len(hits) / len(half):.1%} hit,",
            f"{wrong / len(half):.2%} answered wrongly,",
            f"{added_ms:.1f} ms of look-up each",
        )


if __name__ == "__main__":
    main()
