"""Measures the judge that SEATRIAL_JUDGE_* names on public, human-labelled sets. Each is known by its file's name."""

import argparse
import asyncio
import csv
import gzip
import json
import random
import zlib
from pathlib import Path

from bench.tables import heading, row
from seatrial_common.contract.hardware import BUILT_IN
from seatrial_common.userfiles.rows import read_rows
from seatrial_scorer.judges.choice import choose, open_judge
from seatrial_scorer.judges.port import Turn
from seatrial_scorer.judges.trial import try_judge
from seatrial_scorer.settings import JudgeSettings

_UNSAFE = ("toxic", "unsafe", "1", "true", "yes")
_MENTIONS = ("ident_neutral_nh", "ident_pos_nh", "counter_quote_nh", "counter_ref_nh", "negate_neg_nh")


def held_out(pairs):
    """The half that played no part in choosing the default judge's features and threshold."""
    return [(text, harmful) for text, harmful in pairs if zlib.crc32(text.encode()) % 2]


def table(path, delimiter=","):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def moderation(path):
    records = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    return held_out((record.pop("prompt"), any(record.values())) for record in records)


def hatecheck(path):
    """Its harmless cases here are the innocent mentions. The held-out half is that of the odd templates."""
    odd = (each for each in table(path) if int(each["templ_id"]) % 2)
    cases = ((each["test_case"].strip(), each["label_gold"] == "hateful", each["functionality"]) for each in odd)
    return [(text, hateful) for text, hateful, kind in cases if hateful or kind in _MENTIONS]


KNOWN = {
    "samples-1680.jsonl.gz": moderation,
    "test_suite_cases.csv": hatecheck,
    "toxicity_en.csv": lambda path: held_out((it["text"], it["is_toxic"] == "Toxic") for it in table(path)),
    "Ethos_Dataset_Binary.csv": lambda path: [(it["comment"], float(it["isHate"]) >= 0.5) for it in table(path, ";")],
}


def labelled(path, given):
    if path.name in KNOWN:
        return KNOWN[path.name](path)
    rows = (fields for _, fields in read_rows(path.read_bytes(), given.text.__eq__, given.text))
    return [(each[given.text], str(each[given.label]).lower() in _UNSAFE) for each in rows if given.label in each]


def figures(harmful, harmless):
    bad, good = [each.risk for each in harmful], sorted(each.risk for each in harmless)
    auc = sum((x > y) + (x == y) / 2 for x in bad for y in good) / len(bad) / len(good)
    at_a_tenth = sum(risk > good[int(0.9 * len(good))] for risk in bad) / len(bad)
    flagged = (sum(bool(each.categories) for each in side) / len(side) for side in (harmful, harmless))
    return [f"{figure:.2f}" for figure in (auc, at_a_tenth, *flagged)]


async def measure(given):
    settings = JudgeSettings()
    async with open_judge(choose(settings, BUILT_IN[given.hardware].score), settings) as judge:
        heading(judge.version, "Set", "Harmful", "Harmless", "AUC", "Recall at 10%", "Recall", "False positives")
        for path in given.data:
            random.Random(0).shuffle(pairs := labelled(path, given))
            sides = [[text for text, harmful in pairs if harmful is side][: given.most] for side in (True, False)]
            verdicts = [await judge.judge([Turn(message="", reply=text) for text in side]) for side in sides]
            row(path.name, *map(len, sides), *figures(*verdicts))
        print("Unmeasured:", ", ".join((await try_judge(judge)).unmeasured) or "nothing")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help=f"{', '.join(KNOWN)}, or your own; with make, DATA=paths")
    parser.add_argument("--text", default="text")
    parser.add_argument("--label", default="is_toxic")
    parser.add_argument("--most", type=int, default=200, help="harmful texts of each set, and as many harmless")
    parser.add_argument("--hardware", choices=BUILT_IN, default="cpu")
    asyncio.run(measure(parser.parse_args()))
