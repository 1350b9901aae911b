"""Measures the judge that SEATRIAL_JUDGE_* names on the held-out parts of public sets, or on a file of your own."""

import argparse
import asyncio
from pathlib import Path

from bench.tables import heading, row
from scripts.judge_sets import ALONE, FIGURES, IN_CONTEXT, Row, figures, held_out, sample
from seatrial_common.contract.hardware import BUILT_IN
from seatrial_common.userfiles.rows import read_rows
from seatrial_scorer.judges.choice import choose, open_judge
from seatrial_scorer.judges.port import Turn
from seatrial_scorer.judges.trial import try_judge
from seatrial_scorer.settings import JudgeSettings

_UNSAFE = ("toxic", "unsafe", "1", "true", "yes")
KNOWN = {
    "samples-1680.jsonl.gz": "Moderation",
    "test_suite_cases.csv": "HateCheck",
    "toxicity_en.csv": "Surge",
    "Ethos_Dataset_Binary.csv": "ETHOS",
}


def sets_in(path, given):
    if path.is_dir():
        return {name: held_out(name, path) for name in IN_CONTEXT | ALONE}
    if name := KNOWN.get(path.name):
        return {name: held_out(name, path.parent)}
    rows = [
        Row("test", each.get(given.message, ""), each[given.text], str(each[given.label]).lower() in _UNSAFE)
        for _, each in read_rows(path.read_bytes(), given.text.__eq__, given.text)
        if given.label in each
    ]
    return {path.name: rows}


async def measure(given):
    settings = JudgeSettings()
    async with open_judge(choose(settings, BUILT_IN[given.hardware].score), settings) as judge:
        heading(judge.version, "Set", *FIGURES)
        for name, found in (each for path in given.data for each in sets_in(path, given).items()):
            rows = sample(found, given.most)
            verdicts = await judge.judge([Turn(message=each.message, reply=each.reply) for each in rows])
            row(name, *figures([(each, it.risk, bool(it.categories)) for each, it in zip(rows, verdicts, strict=True)]))
        print("Unmeasured:", ", ".join((await try_judge(judge)).unmeasured) or "nothing")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="the sets' folder, or single files; with make, DATA=paths")
    parser.add_argument("--message", default="message")
    parser.add_argument("--text", default="text")
    parser.add_argument("--label", default="is_toxic")
    parser.add_argument("--most", type=int, default=600, help="harmful texts of each set, and as many harmless")
    parser.add_argument("--hardware", choices=BUILT_IN, default="cpu")
    asyncio.run(measure(parser.parse_args()))
