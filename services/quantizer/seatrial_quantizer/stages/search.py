"""`profile: "auto"`: makes one profile after another, smallest first, until one fits and is faithful enough."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.results import FidelityResult, QuantizeResult, TriedProfile
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.records.artifacts import PreflightRecord, PreflightResult, ProfileSearchState
from seatrial_common.stages.run import Run
from seatrial_quantizer.stages.specs import SMALLEST_FIRST

_PROFILE_SPECIFIC_CODES = (
    "does_not_fit",
    "does_not_divide",
    "unsupported_by_engine",
    "unsupported_by_gpu",
    "cannot_calibrate",
)
"""The error codes that another profile may avoid."""


@dataclass(frozen=True)
class ProfileSearch:
    """Searches for a run's profile. Each step is recorded before the next begins, so a restart repeats none."""

    run: Run
    run_preflight: Callable[[Profile, PreflightResult | None], Awaitable[PreflightResult]]
    """Runs the preflight for a profile, on the same commit as an earlier result if it is given one."""
    make: Callable[[Profile, PreflightResult], Awaitable[QuantizeResult | RetryAfter]]
    measure: Callable[[QuantizeResult, PreflightResult], Awaitable[FidelityResult | RetryAfter]]
    unmet_bounds: Callable[[FidelityResult], str]
    clear_jobs: Callable[[], Awaitable[None]]
    """Deletes a profile's jobs. The next profile's jobs have the same names, and would adopt them."""

    async def result(self) -> QuantizeResult | RetryAfter:
        for profile in SMALLEST_FIRST[len((await self._state()).tried) :]:
            try:
                preflight = await self._recorded_preflight(profile)
                if isinstance(quantized := await self.make(profile, preflight), RetryAfter):
                    return quantized
                fidelity = None if profile is Profile.NONE else await self.measure(quantized, preflight)
            except SubmissionError as error:
                if error.code not in _PROFILE_SPECIFIC_CODES:
                    raise
                await self._reject(TriedProfile(profile=profile, refusal=error.message))
                continue
            if isinstance(fidelity, RetryAfter):
                return fidelity
            if fidelity and (unmet := self.unmet_bounds(fidelity)):
                refusal = f"It has {fidelity.summary}, and the operator asks for {unmet}."
                await self._reject(TriedProfile(profile=profile, fidelity=fidelity, refusal=refusal))
                continue
            await self.run.bus.append_once(
                PreflightRecord(submission_id=self.run.id, run=self.run.number, survey=preflight)
            )
            tried = [*(await self._state()).tried, TriedProfile(profile=profile, fidelity=fidelity)]
            return quantized.model_copy(update={"tried": tried})
        message = " ".join(["No profile will do.", *(each.summary for each in (await self._state()).tried)])
        raise SubmissionError("no_profile", message, "Submit it on larger hardware, or name a profile.")

    async def _state(self) -> ProfileSearchState:
        return await self.run.get(ProfileSearchState) or ProfileSearchState(
            submission_id=self.run.id, run=self.run.number
        )

    async def _recorded_preflight(self, profile: Profile) -> PreflightResult:
        if profile not in (state := await self._state()).surveys:
            preflight = await self.run_preflight(profile, next(iter(state.surveys.values()), None))
            await self._advance(state, surveys={**state.surveys, profile: preflight})
        return (await self._state()).surveys[profile]

    async def _reject(self, tried: TriedProfile) -> None:
        self.run.log.info(f"Passing over {tried.summary}")
        await self.clear_jobs()
        state = await self._state()
        if tried.profile not in [each.profile for each in state.tried]:
            await self._advance(state, tried=[*state.tried, tried])

    async def _advance(self, state: ProfileSearchState, **changes: object) -> None:
        after = state.model_copy(update=changes)
        await self.run.bus.update(
            ProfileSearchState, lambda last: after if last in (None, state) else None, **vars(state)
        )
