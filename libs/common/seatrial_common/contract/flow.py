"""The flow: the declarations of all stages, which say what each stage follows and what it holds back."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from pydantic import Field

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.events import NO_LONGER_WANTED, Outcome
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.status import LIVE, Status

ACCEPTED = "accepted"
DEPLOYED = "deployed"
RELEASED = "released"
MILESTONES = (ACCEPTED, DEPLOYED, RELEASED)
"""The points in a run's life that a stage may follow instead of another stage."""

MAX_STAGES = 64


class Declaration(Record):
    """A stage's name, and its place in the flow."""

    name: str
    after: str
    """What the stage follows: another stage, or `accepted`, `deployed` or `released`."""
    gate: bool = False
    """A run is deployed only if it passes this stage."""
    deferred: bool = False
    """Unless a gate needs it, the stage starts only once the run is deployed, so that it delays no deployment."""
    optional: bool = False
    """The stage runs only where the operator has set it up, so no report waits for it."""
    repeatable: bool = True
    waits_for_gates: bool = False
    """The stage waits until the other gates that follow the same stage, directly or not, have passed."""
    package: str
    """The Python package that owns the name."""
    since: int = 0
    """The stream's sequence when the stage was declared. The stage sees no earlier event."""

    @property
    def built_in(self) -> bool:
        return self.package in _BUILT_IN_PACKAGES

    @property
    def essential(self) -> bool:
        """Whether it is a step on the main path to `deployed`: a gate that waits for the gates beside it."""
        return self.gate and self.waits_for_gates


_QUANTIZER = "seatrial_quantizer"
_DEPLOYER = "seatrial_deployer"
_unrepeatable = partial(Declaration, repeatable=False)
_essential = partial(_unrepeatable, gate=True, waits_for_gates=True)
_DEFAULT_STAGES = (
    _essential(name="quantize", after=ACCEPTED, package=_QUANTIZER),
    _unrepeatable(name="fidelity", after="quantize", deferred=True, package=_QUANTIZER),
    _unrepeatable(name="mirror", after="quantize", optional=True, waits_for_gates=True, package=_QUANTIZER),
    _essential(name="deploy", after="quantize", package=_DEPLOYER),
    _essential(name="stress-check", after="deploy", package="seatrial_stress_checker"),
    Declaration(name="score", after=DEPLOYED, package="seatrial_scorer"),
    Declaration(name="profile", after=DEPLOYED, package="seatrial_profiler"),
    _unrepeatable(name="teardown", after=RELEASED, package=_DEPLOYER),
)
"""The flow of a stream that holds no declarations yet. Stored runs rely on this list, so never add a stage to it.

It keeps a run that is accepted before the services have first started from being deployed unchecked.
"""
_BUILT_IN_PACKAGES = {each.package for each in _DEFAULT_STAGES}


class Flow(Event):
    """All stage declarations, in one record so that a change is checked against the whole.

    A run pins one version of the flow by its stream sequence.
    """

    SUBJECT = "seatrial.index.flow"

    stages: list[Declaration] = Field(default=list(_DEFAULT_STAGES))

    @cached_property
    def by_name(self) -> dict[str, Declaration]:
        """Maps each stage's name to its declaration, in the order in which a run reaches the stages."""
        return {each.name: each for milestone in MILESTONES for each in self._descendants(milestone)}

    @cached_property
    def gates(self) -> frozenset[str]:
        """The stages whose failure fails a pending run: those declared so, and those that they follow."""
        return frozenset(each.name for gate in self.stages if gate.gate for each in self.lineage(gate.name))

    @cached_property
    def last_gates(self) -> frozenset[str]:
        """The gates that no other gate follows. Once these have passed, all have."""
        return self.gates - {self.by_name[name].after for name in self.gates}

    @cached_property
    def blocked(self) -> dict[str, list[str]]:
        """Maps each stage that is held back in a pending run to the gates that it waits for.

        A deferred stage has an empty list, since it waits until the run is no longer pending.
        """
        found: dict[str, list[str]] = {}
        side_gates = [name for name, each in self.by_name.items() if name in self.gates and not each.essential]
        for stage in self.stages:
            if stage.name in side_gates:
                continue
            gates = [gate for gate in side_gates if self._last_essential(gate) == stage.after]
            if stage.deferred and stage.name not in self.gates and self.milestone(stage.name) == ACCEPTED:
                found[stage.name] = []
            elif stage.waits_for_gates and gates:
                found[stage.name] = gates
        return found

    def followers(self, name: str) -> list[Declaration]:
        return sorted((each for each in self.stages if each.after == name), key=lambda each: each.essential)

    def lineage(self, name: str) -> list[Declaration]:
        """Return the stage, then the one that it follows, and so on back to a milestone."""
        if name in MILESTONES:
            return []
        return [self.by_name[name], *self.lineage(self.by_name[name].after)]

    def milestone(self, name: str) -> str:
        """Return the milestone that the stage follows, directly or through other stages."""
        return self.lineage(name)[-1].after

    def wanted_while(self, name: str) -> tuple[Status, ...]:
        """Return the statuses outside of which a stage is skipped. With none, it is never skipped."""
        if self.by_name[name].essential:
            return (Status.PENDING,)
        return {ACCEPTED: LIVE, DEPLOYED: (Status.DEPLOYED,)}.get(self.milestone(name), ())

    def has(self, declaration: Declaration) -> bool:
        """Return whether the flow has this very stage, and not an earlier or later one with the same name."""
        return (known := self.by_name.get(declaration.name)) is not None and known.since == declaration.since

    def has_passed(self, outcome: Outcome | None) -> bool:
        """Return whether the stage completed, or was skipped for another reason than that its run had ended."""
        if outcome is None or outcome.outcome == "failed":
            return False
        return not (outcome.reason and outcome.reason.code == NO_LONGER_WANTED)

    def declaring(self, declarations: Sequence[Declaration]) -> "Flow":
        """Return a flow with these stages added or updated. Raises InvalidInputError, which names the cause."""
        stages = {each.name: each for each in self.stages}
        for new in declarations:
            if sum(each.name == new.name for each in declarations) > 1:
                raise InvalidInputError(f"The name {new.name} is taken: two stages of this worker have it.")
            if old := stages.get(new.name):
                _check_same_stage(old, new)
            stages[new.name] = new.model_copy(update={"since": old.since}) if old else new
        if len(stages) > MAX_STAGES:
            raise InvalidInputError(f"There would be {len(stages)} stages, and the limit is {MAX_STAGES}.")
        for stage in stages.values():
            _check_lineage(stage, stages)
        return Flow(stages=list(stages.values()))

    def without(self, name: str) -> "Flow":
        """Return a flow without that stage. Raises InvalidInputError if the stage must stay."""
        if self.by_name[name].built_in:
            raise InvalidInputError(f"{name} is built in, and cannot be removed.")
        if followers := self.followers(name):
            raise InvalidInputError(f"{followers[0].name} follows {name}, and must be removed first.")
        return Flow(stages=[each for each in self.stages if each.name != name])

    def _descendants(self, name: str) -> Iterator[Declaration]:
        for follower in self.followers(name):
            yield follower
            yield from self._descendants(follower.name)

    def _last_essential(self, name: str) -> str:
        return next((each.name for each in self.lineage(name) if each.essential), ACCEPTED)


def _check_same_stage(old: Declaration, new: Declaration) -> None:
    if old.package != new.package:
        owner = "a built-in stage" if old.built_in else f"a stage of the package {old.package}"
        raise InvalidInputError(f"The name {new.name} is taken by {owner}.")
    if old.after != new.after:
        raise InvalidInputError(f"The name {new.name} is taken by a stage that follows {old.after}, not {new.after}.")


def _check_lineage(stage: Declaration, stages: dict[str, Declaration]) -> None:
    path = [stage.name]
    while (after := stages[path[-1]].after) not in MILESTONES:
        if after in path:
            raise InvalidInputError(f"The stages form a cycle: {' after '.join([*path[path.index(after) :], after])}.")
        if after not in stages:
            known = ", ".join(name for name in (*stages, *MILESTONES) if name != path[-1])
            raise InvalidInputError(f"{path[-1]} follows {after}, which is unknown. It may follow {known}.")
        path.append(after)
    if stage.gate and after != ACCEPTED:
        cycle = " after ".join([*path, after])
        raise InvalidInputError(f"The stages form a cycle: {cycle}, and {DEPLOYED} waits for the gate {stage.name}.")
