"""Private subjects are spelled in one place."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
COMMON = ROOT / "libs" / "common" / "seatrial_common"
SUBJECT = re.compile(r"""["']seatrial\.(index|control|attempts|saved|usage|deadletter)\.""")


def test_only_the_records_the_contract_and_the_migration_spell_a_seatrial_subject():
    sources = [path for folder in ("libs", "services") for path in (ROOT / folder).rglob("*.py")]
    folders = {path.parent for path in sources if SUBJECT.search(path.read_text(encoding="utf-8"))}
    assert folders - {COMMON / "contract", COMMON / "migration"} == {COMMON / "records"}
