"""Results of evaluation suites, for tests that run none."""

from seatrial_common.contract.statistics import wilson
from seatrial_common.contract.suites import SuiteResult


def suite_result(passed, version="v1", **more):
    """The result of a model that passes the first `passed` of 12 cases."""
    marks = ("1" * passed).ljust(12, "0")
    return SuiteResult(
        version=version, cases=12, passed=passed, score=passed / 12, interval=wilson(passed, 12), marks=marks, **more
    )
