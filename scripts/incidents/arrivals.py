"""Draws a client's requests from a seed."""

import random
from typing import NamedTuple

from .plan import LAST_ARRIVAL, Traffic

# Timed vLLM stops by itself only at a length given in the body, so each length takes one `load`.
OUTPUT_FACTORS = (0.6, 1.0, 1.4)


class Arrival(NamedTuple):
    second: float
    prompt: int
    output: int


def draw(traffic: Traffic, chance: random.Random) -> list[Arrival]:
    """Rare requests come about evenly, so that a short incident is sure to hold some."""
    arrivals, second = [], chance.random() * min(1, 1 / traffic.rate)
    while second < LAST_ARRIVAL:
        if traffic.sends_at(second):
            prompt = round(traffic.prompt * chance.triangular(0.5, 1.5))
            arrivals.append(Arrival(second, prompt, round(traffic.output * chance.choice(OUTPUT_FACTORS))))
        second += (chance.uniform(0.6, 1.4) if traffic.rate < 1 else chance.expovariate(1)) / traffic.rate
    return arrivals
