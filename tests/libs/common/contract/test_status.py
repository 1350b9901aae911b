import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.status import Status, Trigger, decide

TABLE = """
          check-passed stage-failed deactivate           teardown     torn-down redeploy
pending   deployed     failed,NOW   inactive,NOW         inactive,NOW .         .
deployed  .            .            inactive,AFTER_GRACE inactive,NOW .         .
inactive  .            .            .                    inactive,NOW torndown  pending
failed    .            .            .                    .            .         pending
torndown  .            .            .                    .            .         pending
"""
TRIGGERS, *ROWS = (line.split() for line in TABLE.strip().splitlines())
CELLS = {(row[0], trigger): cell for row in ROWS for trigger, cell in zip(TRIGGERS, row[1:], strict=True)}


@pytest.mark.parametrize("status", Status)
@pytest.mark.parametrize("trigger", Trigger)
def test_every_cell_of_the_table(status, trigger):
    step = decide(status, trigger)
    shown = ",".join([step.status, *([step.release.name] if step.release else [])]) if step else "."
    assert shown == CELLS[status, trigger]
    assert step is None or step.next_run == (trigger is Trigger.REDEPLOY)


@given(st.lists(st.sampled_from(Trigger), max_size=40))
def test_no_path_repeats_a_step_or_leaves_a_service_behind(triggers):
    status, serving = Status.PENDING, True
    for trigger in triggers:
        if step := decide(status, trigger):
            again = decide(step.status, trigger)
            assert again is None or again.status is step.status, "A redelivery would announce it twice."
            assert not (step.next_run and serving)
            status, serving = step.status, step.next_run or (serving and not step.release)
        assert serving == (status in (Status.PENDING, Status.DEPLOYED))
