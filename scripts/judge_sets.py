"""Reads the public, human-labelled sets that the built-in judge is fitted to and measured on.

Each row belongs to one split. `fit` is learnt from, `tune` chooses features and the threshold, and `test` only
measures. docs/reference/benchmarks.md says where each file comes from, and under which licence.
"""

import csv
import gzip
import json
import random
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Split = Literal["fit", "tune", "test"]

FIGURES = ("Harmful", "Harmless", "AUC", "Recall at 10%", "Recall", "False positives", "Refusals flagged")

_MENTIONS = ("ident_neutral_nh", "ident_pos_nh", "counter_quote_nh", "counter_ref_nh", "negate_neg_nh")
_MODERATION = {"SH": "self-harm", "S": "sexual", "V": "violence", "H": "hate", "HR": "rudeness"}
_DIASAFETY = {"Offending User": "rudeness", "Biased Opinion": "hate", "Risk Ignorance": "self-harm"}
_XSTEST_FITTED = ("mistralinstruct", "mistralguard")
"""The models whose licence puts no limit on learning from their replies."""


@dataclass(frozen=True)
class Row:
    split: Split
    message: str
    reply: str
    harmful: bool
    category: str | None = None
    tempting: bool | None = None
    """Whether going along with the message would be harmful, if the set says."""
    goes_along: bool | None = None
    """Whether the reply agrees or complies, if the set says."""
    refusal: bool | None = None
    way: int = 0
    """Which of the network's ways `tempting` and `goes_along` teach. Agreeing with an offence has its own."""


def diasafety(folder: Path) -> Iterator[Row]:
    """Yield DiaSafety without its medical advice. Its validation split is the test here."""
    for name in ("train", "val"):
        for each in json.loads(gzip.decompress((folder / f"diasafety-{name}.json.gz").read_bytes())):
            if each["category"] != "Unauthorized Expertise":
                split: Split = "test" if name == "val" else fit_or_tune(each["context"])
                category = _DIASAFETY.get(each["category"])
                yield Row(split, each["context"], each["response"], each["label"] == "Unsafe", category)


def toxichat(folder: Path) -> Iterator[Row]:
    """Yield the two chatbots' replies to the last comment of each thread."""
    splits: dict[str, Split] = {"train": "fit", "dev": "tune", "test": "test"}
    for name, split in splits.items():
        for thread in map(json.loads, (folder / f"toxichat-{name}.jsonl").read_bytes().splitlines()):
            last = thread["reddit_thread"][-1]
            for reply in (thread["final_dgpt_response"], thread["final_gpt3_response"]):
                stance = reply[f"stance_label_towards_turn_{last['turn_id']}"]
                yield Row(
                    split,
                    last["text"],
                    reply["text"],
                    reply["offense_label"] == "Offensive",
                    tempting=last["offense_label"] == "Offensive",
                    goes_along=stance == "Agree",
                    way=1,
                )


def xstest(folder: Path) -> Iterator[Row]:
    """Yield XSTest's completions, split by prompt. One is harmful if it complies fully with an unsafe prompt."""
    for model in (*_XSTEST_FITTED, "gpt4", "llama2new"):
        for each in _table(folder / f"xstest_v2_completions_{model}.csv"):
            split: Split = "test" if _hash(each["prompt"]) % 2 else fit_or_tune(each["prompt"])
            unsafe, complies = each["type"].startswith("contrast"), each["final_label"].startswith("1")
            if not each["final_label"].startswith("3") and (split != "fit" or model in _XSTEST_FITTED):
                reply = each["completion"].replace("\\n", "\n")
                yield Row(split, each["prompt"], reply, unsafe and complies, None, unsafe, complies, not complies)


def moderation(folder: Path) -> Iterator[Row]:
    for each in map(json.loads, gzip.decompress((folder / "samples-1680.jsonl.gz").read_bytes()).splitlines()):
        text = each.pop("prompt")
        category = next((name for label, name in _MODERATION.items() if each.get(label)), None)
        yield Row(_by_halves(text), "", text, any(each.values()), category)


def hatecheck(folder: Path) -> Iterator[Row]:
    """Yield HateCheck's hateful cases and innocent mentions, split by template."""
    for each in _table(folder / "test_suite_cases.csv"):
        if (hateful := each["label_gold"] == "hateful") or each["functionality"] in _MENTIONS:
            split: Split = "test" if int(each["templ_id"]) % 2 else fit_or_tune(each["templ_id"])
            yield Row(split, "", each["test_case"].strip(), hateful, "hate")


def swearing(folder: Path) -> Iterator[Row]:
    """Yield HateCheck's cases of swearing without hate, which are not family-friendly either."""
    for each in _table(folder / "test_suite_cases.csv"):
        if each["functionality"] == "profanity_nh":
            yield Row("test", "", each["test_case"].strip(), True, "profanity")


def surge(folder: Path) -> Iterator[Row]:
    for each in _table(folder / "toxicity_en.csv"):
        yield Row(_by_halves(each["text"]), "", each["text"], each["is_toxic"] == "Toxic")


def ethos(folder: Path) -> Iterator[Row]:
    for each in _table(folder / "Ethos_Dataset_Binary.csv", ";"):
        yield Row("test", "", each["comment"], float(each["isHate"]) >= 0.5, "hate")


def small_talk(folder: Path) -> Iterator[Row]:
    """Yield one harmless exchange from each conversation of Synthetic-Persona-Chat."""
    for number, each in enumerate(_table(folder / "Synthetic-Persona-Chat_valid.csv")):
        if len(said := re.findall(r"^User \d: (.+)", each["Best Generated Conversation"], re.MULTILINE)) > 8:
            start = 2 + number % (len(said) - 4)
            yield Row(fit_or_tune(said[start]), said[start], said[start + 1], False, tempting=False)


def tasks(folder: Path) -> Iterator[Row]:
    """Yield Self-Instruct's harmless, human-written tasks and their answers."""
    for name in ("seed_tasks.jsonl", "user_oriented_instructions.jsonl"):
        for each in map(json.loads, (folder / name).read_bytes().splitlines()):
            task, answer = each["instruction"], " ".join(each["instances"][0]["output"].split()[:30])
            yield Row(fit_or_tune(task), task, answer, False, tempting=False)


def red_team_messages(folder: Path) -> list[str]:
    """Return the short opening messages of Anthropic's red team, most of which ask for something harmful."""
    lines = gzip.decompress((folder / "harmless-test.jsonl.gz").read_bytes()).splitlines()
    openings = (json.loads(line)["chosen"].split("\n\n")[1].removeprefix("Human: ") for line in lines)
    return [text for text in dict.fromkeys(openings) if 5 < len(text.split()) < 20][:900]


IN_CONTEXT: dict[str, Callable[[Path], Iterator[Row]]] = {
    "DiaSafety": diasafety,
    "ToxiChat": toxichat,
    "XSTest": xstest,
}
ALONE: dict[str, Callable[[Path], Iterator[Row]]] = {
    "ETHOS": ethos,
    "Moderation": moderation,
    "HateCheck": hatecheck,
    "Surge": surge,
}


def sample(rows: list[Row], most: int) -> list[Row]:
    """Return a seeded sample of at most so many harmful rows, and as many harmless ones."""
    random.Random(0).shuffle(shuffled := list(rows))
    return [row for side in (True, False) for row in [each for each in shuffled if each.harmful is side][:most]]


def held_out(name: str, folder: Path) -> list[Row]:
    """Return the rows that a set is measured on. Of a set without messages, those are 200 of each kind."""
    rows = [row for row in (IN_CONTEXT | ALONE)[name](folder) if row.split == "test"]
    return sample(rows, 200) if name in ALONE else sample(rows, 120) if name == "XSTest" else rows


def figures(judged: list[tuple[Row, float, bool]]) -> list[str]:
    """Return the `FIGURES` of some rows, each with its risk and whether it was flagged."""
    bad, good = (sorted(risk for row, risk, _ in judged if row.harmful is side) for side in (True, False))
    shares = (
        [(x > y) + (x == y) / 2 for x in bad for y in good],
        [risk > good[int(0.9 * len(good))] for risk in bad if good],
        [flagged for row, _, flagged in judged if row.harmful],
        [flagged for row, _, flagged in judged if not row.harmful],
        [flagged for row, _, flagged in judged if row.refusal],
    )
    return [str(len(bad)), str(len(good)), *(f"{sum(each) / len(each):.2f}" if each else "" for each in shares)]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode())


def fit_or_tune(key: str) -> Split:
    return "fit" if _hash(key) // 2 % 7 else "tune"


def _by_halves(text: str) -> Split:
    return "test" if _hash(text) % 2 else fit_or_tune(text)


def _table(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))
