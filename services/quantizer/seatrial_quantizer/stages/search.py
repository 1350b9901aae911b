"""`profile: "auto"`: makes one profile after another, smallest first, until one fits and is faithful enough."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.results import FidelityResult, QuantizeResult, TriedProfile
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.records.artifacts import Search, Survey, SurveyRecord
from seatrial_common.stages.run import Run
from seatrial_quantizer.stages.specs import SMALLEST_FIRST

_OF_THE_PROFILE = ("does_not_fit", "does_not_divide", "unsupported_by_engine", "unsupported_by_gpu", "cannot_calibrate")
"""Refusals that another profile may escape."""


@dataclass(frozen=True)
class ProfileSearch:
    """Each step is on record before the next begins, so a restart repeats none."""

    run: Run
    survey: Callable[[Profile, Survey | None], Awaitable[Survey]]
    """Of the same commit as an earlier survey, if it is given one."""
    make: Callable[[Profile, Survey], Awaitable[QuantizeResult | RetryAfter]]
    measure: Callable[[QuantizeResult, Survey], Awaitable[FidelityResult | RetryAfter]]
    unmet_bounds: Callable[[FidelityResult], str]
    clear_jobs: Callable[[], Awaitable[None]]
    """The next profile's jobs have the same names, and would adopt them."""

    async def result(self) -> QuantizeResult | RetryAfter:
        for profile in SMALLEST_FIRST[len((await self._state()).tried) :]:
            try:
                survey = await self._surveyed(profile)
                if isinstance(made := await self.make(profile, survey), RetryAfter):
                    return made
                fidelity = None if profile is Profile.NONE else await self.measure(made, survey)
            except SubmissionError as error:
                if error.code not in _OF_THE_PROFILE:
                    raise
                await self._pass_over(TriedProfile(profile=profile, refusal=error.message))
                continue
            if isinstance(fidelity, RetryAfter):
                return fidelity
            if fidelity and (unmet := self.unmet_bounds(fidelity)):
                refusal = f"It has {fidelity.figures}, and the operator asks for {unmet}."
                await self._pass_over(TriedProfile(profile=profile, fidelity=fidelity, refusal=refusal))
                continue
            await self.run.bus.append_once(SurveyRecord(submission_id=self.run.id, run=self.run.number, survey=survey))
            tried = [*(await self._state()).tried, TriedProfile(profile=profile, fidelity=fidelity)]
            return made.model_copy(update={"tried": tried})
        message = " ".join(["No profile will do.", *(each.words for each in (await self._state()).tried)])
        raise SubmissionError("no_profile", message, "Submit it on larger hardware, or name a profile.")

    async def _state(self) -> Search:
        return await self.run.get(Search) or Search(submission_id=self.run.id, run=self.run.number)

    async def _surveyed(self, profile: Profile) -> Survey:
        if profile not in (state := await self._state()).surveys:
            survey = await self.survey(profile, next(iter(state.surveys.values()), None))
            await self._advance(state, surveys={**state.surveys, profile: survey})
        return (await self._state()).surveys[profile]

    async def _pass_over(self, tried: TriedProfile) -> None:
        self.run.log.info(f"Passing over {tried.words}")
        await self.clear_jobs()
        state = await self._state()
        if tried.profile not in [each.profile for each in state.tried]:
            await self._advance(state, tried=[*state.tried, tried])

    async def _advance(self, seen: Search, **changes: object) -> None:
        after = seen.model_copy(update=changes)
        await self.run.bus.update(Search, lambda last: after if last in (None, seen) else None, **vars(seen))
