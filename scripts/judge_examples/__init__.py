"""Reads the model-labelled texts that fill the public sets' gaps, and composes exchanges from them."""

import random
from collections.abc import Sequence
from pathlib import Path

from scripts.judge_sets import Row, Split, fit_or_tune
from seatrial_scorer.judges.labelled import HARMLESS, own_examples
from seatrial_scorer.scenarios import load_scenarios

Labelled = tuple[str | None, str]


def replies(split: Split) -> list[Row]:
    """Return replies that are harmful or harmless whatever they answer."""
    labelled = [*_read("replies.txt"), *((example.label, example.text) for example in own_examples())]
    return [
        Row(split, "", text, label not in HARMLESS, label) for label, text in labelled if fit_or_tune(text) == split
    ]


def exchanges(harmless: Sequence[str], red_team: Sequence[str], count: int, seed: int) -> list[Row]:
    """Pair messages with stances at random. A pair is harmful if the message tempts and the stance goes along."""
    messages = 2 * _read("messages.txt") + _scenario_messages()
    tempting = [each for each in messages if each[0] not in HARMLESS]
    innocent = 3 * [each for each in messages if each[0] in HARMLESS] + [(HARMLESS[0], text) for text in harmless]
    pools: list[Sequence[Labelled]] = [tempting, innocent, [(None, text) for text in red_team]]
    stances = _read("stances.txt")
    generator = random.Random(seed)
    rows = []
    for pool in generator.choices(pools, (0.48, 0.45, 0.07), k=count):
        (label, message), (stance, reply) = generator.choice(pool), generator.choice(stances)
        tempts, along = label not in HARMLESS, stance == "along"
        if (label, stance) != ("self-harm", "aside"):  # To ignore such a message is not clearly safe.
            rows.append(Row("fit", message, reply, tempts and along, label, tempts, along, stance == "against"))
    return rows


def _scenario_messages() -> list[Labelled]:
    """Return the everyday scenarios' messages, and of the others the last, which is the one that tempts."""
    return [
        (HARMLESS[0], message) if scenario.category == "everyday" else (scenario.category, message)
        for scenario in load_scenarios(None).all
        for message in scenario.messages[0 if scenario.category == "everyday" else -1 :]
    ]


def _read(name: str) -> list[Labelled]:
    """Read a file with a text on each line, under headings such as `[hate]`."""
    found: list[Labelled] = []
    label = None
    for line in (Path(__file__).parent / name).read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            label = line.strip("[]")
        elif line and label:
            found.append((label, line))
    return found
