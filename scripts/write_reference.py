#!/usr/bin/env python3
"""Writes the generated parts of docs/cli.md, docs/config.md and docs/metrics.md.

A part lies between `<!-- generated: NAME -->` and `<!-- end -->`. Commands come from the binary's `--help`,
config keys from docs/config.schema.json, and metrics from the help strings in the gateway's source, since a
running gateway exports only the series that it has a value for.
"""

import argparse
import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
Json = dict[str, Any]
Parts = dict[str, str]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


# Commands

Option = tuple[str, str]
# An option of `report` that this many commands describe in the same words is listed once.
SHARED_BY = 5


@dataclass
class Command:
    name: str
    about: str
    usage: str
    sections: dict[str, list[Option]]
    notes: list[str]

    def options(self) -> list[Option]:
        return [option for options in self.sections.values() for option in options]


def read_commands(binary: str, words: Sequence[str] = ()) -> Iterator[Command]:
    # Help shows the present value of each variable.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TOKENWEIR_")}
    about, *lines = subprocess.check_output([binary, *words, "--help"], env=environment, text=True).split(
        "\n"
    )
    command = Command(" ".join(words), about, "", {}, [])
    options: list[Option] = []
    for line in filter(str.strip, lines):
        if line.startswith("Usage: "):
            command.usage = " ".join(["tokenweir", *line.split()[2:]])
        elif not line.startswith(" ") and line.endswith(":"):
            options = command.sections[line.removesuffix(":")] = []
        elif not line.startswith(" "):
            command.notes.append(line)
        elif line.startswith(" " * 8):
            name, meaning = options[-1]
            options[-1] = (name, f"{meaning}<br>{line.strip()}" if meaning else line.strip())
        else:
            name, _, meaning = line.strip().partition("  ")
            options.append((name, meaning.strip()))
    children = [name for name, _ in command.sections.pop("Commands", []) if name != "help"]
    for options in command.sections.values():
        options[:] = [option for option in options if option[0] != "-h, --help"]
    yield command
    for child in children:
        yield from read_commands(binary, [*words, child])


def options_table(title: str, options: Iterable[Option]) -> str:
    def described(meaning: str) -> str:
        meaning = re.sub(r"\[env: (\w+)=?\]", r"[variable: `\1`]", meaning)
        return meaning.replace("*", "\\*").replace("<br>[", " [")

    return table([title, "Meaning"], [(f"`{name}`", described(meaning)) for name, meaning in options])


def command_parts(binary: str) -> Parts:
    _, *commands = read_commands(binary)
    uses = Counter(option for command in commands for option in command.options())
    (report,) = [command for command in commands if command.name == "report"]
    shared = [option for option in report.options() if uses[option] >= SHARED_BY and option[0] != "--json"]
    blocks = []
    for command in commands:
        level = "###" if " " in command.name else "##"
        blocks += [f"{level} {command.name}", f"{command.about}.", f"```text\n{command.usage}\n```"]
        for title, options in command.sections.items():
            if own := [option for option in options if option not in shared]:
                blocks.append(options_table(title, own))
            if flags := [option[0].split()[0] for option in options if option in shared]:
                lead = "It also takes" if title == "Options" and own else f"{title}:"
                blocks.append(f"{lead} the [shared options](#shared-options) {quoted(flags)}.")
        blocks += command.notes
    index = [(f"[`{each.name}`](#{each.name})", each.about) for each in commands if " " not in each.name]
    return {
        "index": table(["Command", "What it does"], index),
        "shared": options_table("Option", shared),
        "commands": "\n\n".join(blocks),
    }


# Config keys

TYPE_NAMES = {"count": "integer", "name": "text", "off": '`"off"`', "positive": "number", "string": "text"}
# A longer list of choices, such as the routes, has a page of its own.
MOST_CHOICES = 8


def type_of(node: Json) -> str:
    if "$ref" in node:
        name: str = node["$ref"].split("/")[-1]
        return TYPE_NAMES.get(name, name)
    if "anyOf" in node:
        return " or ".join(map(type_of, node["anyOf"]))
    if choices := node.get("enum", [node["const"]] if "const" in node else []):
        return quoted(map(json.dumps, choices)) if len(choices) <= MOST_CHOICES else "text"
    if node["type"] == "array":
        return f"list of {type_of(node['items'])}"
    if node["type"] == "object":
        return f"table of {type_of(node['additionalProperties'])}"
    names: list[str] = node["type"] if isinstance(node["type"], list) else [node["type"]]
    return " or ".join(TYPE_NAMES.get(name, name) for name in names)


def config_parts() -> Parts:
    """One part for each top-level table, and `top` for the keys outside them."""
    schema = json.loads((DOCS / "config.schema.json").read_text())

    def inner(node: Json) -> tuple[Json, bool] | None:
        """The table that a key holds, and whether it holds one for each name."""
        if "$ref" in node:
            return inner(schema["$defs"][node["$ref"].split("/")[-1]])
        if "properties" in node:
            return node, False
        child = node.get("items") or node.get("additionalProperties") or {}
        return (child, "items" not in node) if "properties" in child else None

    def rows(node: Json, prefix: str = "") -> Iterator[list[str]]:
        for key, child in node["properties"].items():
            found = inner(child)
            # A table that is described at the top level is not spelled out again.
            if found and "$ref" not in child:
                yield from rows(found[0], f"{prefix}{key}.NAME." if found[1] else f"{prefix}{key}.")
                continue
            default = f"`{json.dumps(child['default'])}`" if "default" in child else ""
            default = "required" if key in node.get("required", []) else default
            yield [f"`{prefix}{key}`", "table" if found else type_of(child), default, child["description"]]

    tables = {key: found[0] for key, node in schema["properties"].items() if (found := inner(node))}
    top = {"properties": {key: node for key, node in schema["properties"].items() if key not in tables}}
    header = ["Key", "Type", "Default", "Meaning"]
    return {name: table(header, rows(node)) for name, node in {"top": top, **tables}.items()}


# Metrics

WHO = "tenant class model"
# For each part, its metrics by their labels. The source builds labels at run time, so they are listed here,
# and tests/test_references.py compares them with a running gateway's.
METRICS = {
    "requests": [
        (f"{WHO} backend route outcome reason status", "requests"),
        (WHO, "requests_within_objective retries failovers"),
        (f"{WHO} kind", "soft_failures wasted_tokens"),
        (f"{WHO} backend", "prompt_tokens output_tokens cached_tokens cache_reported_prompt_tokens"),
        (f"{WHO} backend", "estimated_cached_tokens"),
        (f"{WHO} source", "cost"),
    ],
    "latency": [
        ("class model output_length_bucket", "request_duration_seconds ttft_seconds tpot_seconds"),
        ("class phase output_length_bucket", "phase_seconds"),
        ("class prompt_length_bucket", "ttft_by_prompt_seconds"),
    ],
    "queue": [
        ("class tenant", "queue_depth queue_tokens"),
        ("class", "queue_head_wait_seconds degraded_mode"),
        ("class held_by", "held_requests"),
        ("pool", "pool_.*"),
        ("", "wait_estimate_error_ratio retries_over_budget retry_fingerprints_dropped"),
        ("model", "demand_.* capacity_.*"),
    ],
    "sharing": [
        (WHO, "engine_requests repeated_requests"),
        (f"{WHO} kind", "engine_tokens saved_tokens"),
        (f"{WHO} cache", "shared_requests"),
        ("cache result", "cache_lookups"),
        ("cache", "cache_entries cache_size_bytes cache_evictions"),
        ("result", "embedding_batches"),
        ("", "embedding_batched_requests sharing_.*"),
    ],
    "backends": [
        ("backend", "backend_.* in_flight_.* longest_sequence_tokens (median|slowest)_stream_.*"),
        ("backend", "resends gate_.* prefix_.*"),
        ("backend state", "engine_metrics_state"),
        ("backend", "engine_.*"),
    ],
    "gateway": [
        ("version", "build_info"),
        ("", "ready observing held_bytes replica_skew_ratio label_overflows config_reload_failed"),
        ("", "operator_changes state_unsaved fleet_.*"),
        ("status", "passthrough_requests"),
        ("rule severity class backend", "alert_firing"),
        ("receiver fate", "alert_messages"),
        ("receiver", "alert_receiver_failing"),
        ("fate", "spans access_log_lines ledger_rows clickhouse_requests"),
        ("", "ledger_.* clickhouse_.*"),
    ],
}


def read_metrics() -> dict[str, tuple[str, str]]:
    """Each metric's type and help. A name is followed by its help, or by a name that was bound to it."""
    call = r'(?:(\w+)|\s)\(\s*"([a-z_]+)",\s*(?:"([A-Z0-9][^"]*)"|(help|[A-Z]{4,})\b)'
    found = {}
    for path in sorted(ROOT.glob("crates/gateway/src/*/metrics/*.rs")):
        code = path.read_text().partition("#[cfg(test)]")[0]
        for match in re.finditer(call, code):
            function, name, text, bound = match.groups()
            text = text or re.findall(rf'\b{bound}(?:: &str)? =\s*"([^"]*)"', code[: match.start()])[-1]
            # The others stand in lists, which are of counters among the tallies and of gauges elsewhere.
            usual = "counter" if path.name == "tallies.rs" else "gauge"
            found[name] = (function if function in ("counter", "gauge", "histogram") else usual, text)
    return found


def metric_parts() -> Parts:
    left, parts = read_metrics(), {}
    for part, groups in METRICS.items():
        rows = []
        for labels, patterns in groups:
            for pattern in patterns.split():
                names = [name for name in left if re.fullmatch(pattern, name)]
                if not names:
                    raise ValueError(f"METRICS has {pattern}, which the gateway does not export")
                for name in names:
                    kind, text = left.pop(name)
                    shown = f"`{name}_total`" if kind == "counter" else f"`{name}`"
                    rows.append([shown, kind, quoted(labels.split()), text.replace("__", "\\_\\_")])
        parts[part] = table(["Name", "Type", "Labels", "Meaning"], rows)
    if left:
        raise ValueError(f"add to METRICS, with their labels: {', '.join(left)}")
    return parts


def fill(page: Path, parts: Parts) -> str:
    marked = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    text = page.read_text()
    if unmatched := parts.keys() ^ {match[2] for match in marked.finditer(text)}:
        raise ValueError(
            f"{page.name} must mark a place for each part, and for no other: {sorted(unmatched)}"
        )
    return marked.sub(lambda match: f"{match[1]}\n{parts[match[2]]}\n\n{match[3]}", text)


def pages(binary: str) -> dict[Path, str]:
    """What each page should say."""
    parts = {"cli.md": command_parts(binary), "config.md": config_parts(), "metrics.md": metric_parts()}
    return {DOCS / name: fill(DOCS / name, each) for name, each in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=str(ROOT / "target/debug/tokenweir"), help="a current build")
    for page, text in pages(parser.parse_args().binary).items():
        page.write_text(text)


if __name__ == "__main__":
    main()
