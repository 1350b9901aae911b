import pytest
from rich.console import Console

from seatrial_cli.output import table
from seatrial_cli.results import summary
from seatrial_common.contract.results import StressResult


def test_a_narrow_terminal_breaks_no_id():
    named = "huggingfacetb-smollm2-1_47351_v121"
    console = Console(width=40, soft_wrap=True)
    with console.capture() as shown:
        console.print(table(["ID", "ALIAS", "GPU HOURS", "COST"], [[named, "production", "1,000.00", "2,500.00"]]))
    assert shown.get().splitlines()[-1].split() == [named, "production", "1,000.00", "2,500.00"]


@pytest.mark.parametrize(("brief", "ending"), [(0, ""), (3, " over 2 of them"), (5, "")])
def test_the_stress_line_says_how_many_requests_its_mean_rests_on(brief, ending):
    result = StressResult(requests=5, failed=0, percentiles={}, mean=0.5, rounds=1, brief=brief)
    assert summary(result) == "5 requests, 0 failed, mean 0.50 s" + ending
