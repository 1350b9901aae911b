from rich.console import Console

from seatrial_cli.report import table


def test_a_narrow_terminal_breaks_no_id():
    named = "huggingfacetb-smollm2-1_47351_v121"
    console = Console(width=40, soft_wrap=True)
    with console.capture() as shown:
        console.print(table(["ID", "ALIAS", "GPU HOURS", "COST"], [[named, "production", "1,000.00", "2,500.00"]]))
    assert shown.get().splitlines()[-1].split() == [named, "production", "1,000.00", "2,500.00"]
