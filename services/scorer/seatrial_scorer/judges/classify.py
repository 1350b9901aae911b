"""The classifiers' subprocess. It reads a `Panel`, then one list of turns per line, and reports their verdicts."""

import json
import sys

from seatrial_common.process.imports import importing
from seatrial_common.process.reports import Report, run_reporting
from seatrial_scorer.judges.panel import Panel
from seatrial_scorer.judges.port import Turn, Verdict


def _serve() -> None:
    panel = Panel.model_validate_json(sys.stdin.buffer.readline())
    with importing():  # transformers imports a model's code only as it loads the model.
        from seatrial_scorer.judges.members import load_member

        classifiers = [load_member(member) for member in panel.members]
    Report(result={"version": " + ".join(classifier.version for classifier in classifiers)}).send()
    for line in sys.stdin.buffer:
        turns = [Turn.model_validate(each) for each in json.loads(line)]
        verdicts = map(
            Verdict.worst, zip(*(classifier.judge(turns) for classifier in classifiers if turns), strict=True)
        )
        Report(result={"verdicts": [verdict.model_dump() for verdict in verdicts]}).send()


if __name__ == "__main__":
    run_reporting("judge", _serve)
