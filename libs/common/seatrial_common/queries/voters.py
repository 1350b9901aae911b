"""Reads who has voted most, and whose votes are voided."""

from seatrial_common.messaging.bus import Bus
from seatrial_common.records.ratings import LatestTurnout, Turnout, Voiding, Voidings


class VoterReport(Turnout):
    """The voters with most votes, the votes of each key, and the voidings in force."""

    voided: list[Voiding]


async def read_voters(bus: Bus) -> VoterReport:
    """Return the report. A voiding shows in it at once, and in the weights after the next fit."""
    turnout = await bus.get(LatestTurnout) or LatestTurnout()
    voided = (await bus.get(Voidings) or Voidings()).voided
    voters = [each.model_copy(update={"voided": any(it.covers(each) for it in voided)}) for each in turnout.voters]
    return VoterReport(voters=voters, votes_by_key=turnout.votes_by_key, voided=voided)
