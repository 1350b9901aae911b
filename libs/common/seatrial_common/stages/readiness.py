"""Decides which stages of a run may start. These are pure functions of the pinned flow and of what has happened."""

from collections.abc import Collection, Mapping

from seatrial_common.contract.events import Outcome, StageName
from seatrial_common.contract.flow import Flow

SKIPPED_IF_HOSTED: dict[str, str] = {
    **dict.fromkeys((StageName.QUANTIZE, StageName.FIDELITY, StageName.MIRROR), "A hosted model has no weights here."),
    StageName.DEPLOY: "Its provider serves it.",
    StageName.PROFILE: "Profiling a hosted model costs money, so it is done only on request.",
}
"""The stages that a hosted model passes without their workers, each with the reason."""


def ready_stages(flow: Flow, milestones: Collection[str], outcomes: Mapping[str, Outcome], pending: bool) -> list[str]:
    """Return the stages that have not ended and that nothing holds back.

    `milestones` are those that the run has reached. Once the run is no longer `pending`, gates hold nothing back: each
    stage that waited for them becomes ready, and its worker either does it or records that it was skipped.
    """

    def is_held_back(name: str) -> bool:
        gates = flow.blocked.get(name)
        return gates is not None and not (gates and all(flow.has_passed(outcomes.get(gate)) for gate in gates))

    return [name for name in reached_stages(flow, milestones, outcomes) if not (pending and is_held_back(name))]


def reached_stages(flow: Flow, milestones: Collection[str], outcomes: Mapping[str, Outcome]) -> list[str]:
    """Return the stages that have not ended, and that follow a milestone or a stage that the run has passed."""
    return [
        name
        for name, stage in flow.by_name.items()
        if name not in outcomes and (stage.after in milestones or flow.has_passed(outcomes.get(stage.after)))
    ]


def has_passed_its_gates(flow: Flow, outcomes: Mapping[str, Outcome]) -> bool:
    """Return whether a pending run may become `deployed`."""
    return all(flow.has_passed(outcomes.get(gate)) for gate in flow.last_gates)
