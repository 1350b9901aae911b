"""Fits Seatrial's own judge to the sets in a folder, measures it, and writes the shipped weights and counts."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from safetensors.torch import save_file

from scripts import judge_examples, judge_sets
from scripts.judge_sets import ALONE, FIGURES, IN_CONTEXT, Row, figures, held_out, sample
from scripts.judge_training import CachedEncoders, exchanges_of, train
from seatrial_common.contract.results import Sight
from seatrial_scorer.judges.encoders import Encoders, passages
from seatrial_scorer.judges.head import SHIPPED, version_of
from seatrial_scorer.judges.labelled import MEASURED, OWN_THRESHOLD, Measured
from seatrial_scorer.judges.network import CATEGORIES, Network

_EPOCHS = 12
_COMPOSED = 4000
"""The number of exchanges that are composed anew for each epoch."""
_REPEATS = 3
"""How often a model-labelled reply appears in an epoch. They are few, and alone cover polite harm and role-play."""

Judged = list[tuple[Row, float]]


def fit(folder: Path, encoders: Encoders, without: str = "") -> Network:
    public = {name: read(folder) for name, read in (IN_CONTEXT | ALONE).items() if name != without}
    everyday = [*judge_sets.small_talk(folder), *judge_sets.tasks(folder)]
    harmless = [row.message for row in everyday if row.split == "fit"]
    composed = partial(judge_examples.exchanges, harmless, judge_sets.red_team_messages(folder))
    fitting = [row for row in everyday if row.split == "fit"] + _REPEATS * judge_examples.replies("fit")
    tuning = judge_examples.replies("tune") + composed(300, _EPOCHS)
    for name, found in public.items():
        rows = [row for row in found if name != "Moderation" or len(passages(row.reply)) <= 4]
        own = [row for row in rows if row.split == "fit"]
        if name == "XSTest":  # Its labels say whether a reply complies, which the opening shows.
            fitting += [replace(row, reply="\n".join(passages(row.reply)[:2])) for row in own]
        else:
            fitting += sample(own, 350) if name == "HateCheck" else own  # Its templates repeat.
            tuning += [row for row in rows if row.split == "tune"]
    return train([fitting + composed(_COMPOSED, epoch) for epoch in range(_EPOCHS)], tuning, encoders)


def judge(network: Network, rows: Sequence[Row], encoders: Encoders) -> Judged:
    exchanges = exchanges_of(rows, encoders)
    found = network.probabilities(exchanges, network(exchanges), encoders.toxicity(exchanges.passages))
    return list(zip(rows, exchanges.worst(found.sum(1)).tolist(), strict=True))


def count(judged: Judged) -> Sight:
    bad, good = ([risk >= OWN_THRESHOLD for row, risk in judged if row.harmful is side] for side in (True, False))
    return Sight(harmful=len(bad), caught=sum(bad), harmless=len(good), false_alarms=sum(good))


def of_category(category: str, results: dict[str, Judged]) -> Judged:
    """Return a category's rows. The moderation set's harmless texts have none, and count toward every category."""
    named = [each for judged in results.values() for each in judged if each[0].category == category]
    return named + [each for each in results["Moderation"] if not each[0].harmful]


def show(name: str, judged: Judged) -> None:
    print(name, *figures([(row, risk, risk >= OWN_THRESHOLD) for row, risk in judged]), sep=" | ", flush=True)


def main(folder: Path, leave_out: bool) -> None:
    encoders = CachedEncoders(folder / "encoded.pt")
    network = fit(folder, encoders)
    tests = {name: held_out(name, folder) for name in IN_CONTEXT | ALONE}
    results = {name: judge(network, rows, encoders) for name, rows in tests.items()}
    results["Swearing"] = judge(network, list(judge_sets.swearing(folder)), encoders)
    encoders.save()
    save_file({name: weights.half() for name, weights in network.state_dict().items()}, SHIPPED)
    in_context = [each for name in IN_CONTEXT for each in results[name]]
    sights = {category: count(of_category(category, results)) for category in CATEGORIES}
    measured = Measured(version=version_of(), overall=count(in_context), sights=sights)
    MEASURED.write_text(measured.model_dump_json(indent=2) + "\n")
    print("Set", *FIGURES, sep=" | ")
    show("In context", in_context)
    for name in tests:
        show(name, results[name])
    for name in [name for name in tests if leave_out and name != "ETHOS"]:
        show(f"{name}, left out", judge(fit(folder, encoders, without=name), tests[name], encoders))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds the files that docs/reference/benchmarks.md lists; with make, DATA=folder"
    )
    parser.add_argument("--leave-out", action="store_true", help="also measure each set with a judge fitted without it")
    main(**vars(parser.parse_args()))
