"""Reads a set of incidents. The labels are model-labelled."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Seconds from the start of a run.
INCIDENT_FROM, INCIDENT_TO, LAST_ARRIVAL, RUN_TO = 25, 55, 64, 68

Table = dict[str, Any]


@dataclass
class Traffic:
    """One client's requests. `prompt` and `output` are mean tokens."""

    tenant: str
    prompt: int
    output: int
    # "normal" lasts the whole run, "added" only the incident, and "replaced" pauses for it.
    when: str
    class_name: str
    rate: float = 0
    agents: int = 0
    stream: bool = True
    # Goes straight to the first engine.
    bypass: bool = False
    # Answers end at max_tokens.
    capped: bool = False
    timeout: float = 0
    retries: int = 0
    read_bytes_per_second: int = 0

    def sends_at(self, second: float) -> bool:
        return self.when == "normal" or (INCIDENT_FROM <= second < INCIDENT_TO) == (self.when == "added")


@dataclass
class Fault:
    """What the path to the first engine does during the incident."""

    dead: bool = False
    cut_share: float = 0
    delay_seconds: float = 0
    bytes_per_second: int = 0


@dataclass
class Incident:
    name: str
    story: str
    seed: int
    profile: str
    config: Table
    traffic: list[Traffic]
    fault: Fault | None
    replicas: int = 1
    # One list for each true cause, with the names that are acceptable for it.
    causes: list[list[str]] = field(default_factory=list)
    culprit: str | None = None
    victim: str | None = None
    harm: str | None = None


def read_incident(name: str, table: Table) -> Incident:
    usual_class = table.pop("class")
    traffic = [
        Traffic(when=when, class_name=each.pop("class", usual_class), **each)
        for when in ("normal", "added", "replaced")
        for each in table.pop(when, [])
    ]
    fault = Fault(**table.pop("fault")) if "fault" in table else None
    config = {"observe": False} | table.pop("config", {})
    return Incident(name=name, config=config, traffic=traffic, fault=fault, **table)


def read_set(file: Path) -> list[Incident]:
    return [read_incident(name, table) for name, table in tomllib.loads(file.read_text()).items()]
