"""The client. What it does is the same over NATS and over HTTP, and the abstract methods are all that differs."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

from pydantic_core import to_jsonable_python
from yarl import URL

from seatrial._policy import PolicySource, send_policy
from seatrial_common.commands.receipts import require_accepted
from seatrial_common.contract.aliases import Alias, Move, Promotion, is_alias_name
from seatrial_common.contract.backtests import Backtest, BacktestRequest, ComparedReplies
from seatrial_common.contract.base import R, Record
from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.erasure import ErasureStatus, name_digest
from seatrial_common.contract.events import LogLine, Receipt, Repeated, StatusChanged
from seatrial_common.contract.feedback import Feedback
from seatrial_common.contract.filters import Filter
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.keys import Key, KeyRequest, KeyState, NewKey
from seatrial_common.contract.names import ID_PATTERN
from seatrial_common.contract.policy import AppliedPolicy, PolicyState
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.contract.recording import (
    ARENA,
    MAX_PAGE,
    LoggedRequest,
    Recording,
    Recordings,
    RequestPage,
    RequestQuery,
)
from seatrial_common.contract.status import Status
from seatrial_common.contract.usage import UsageQuery, UsageReport
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.queries.aliases import AliasState
from seatrial_common.queries.backtests import checked_backtest_id
from seatrial_common.queries.comparison import Comparison
from seatrial_common.queries.flow import StageState
from seatrial_common.queries.leaderboard import LeaderboardRow
from seatrial_common.queries.listing import Summary
from seatrial_common.queries.report import RunReport
from seatrial_common.queries.request_log import unknown_request
from seatrial_common.queries.submissions import unknown_submission
from seatrial_common.queries.timeline import SubmissionEvent

POLL_SECONDS = 0.25

Age = str | datetime | timedelta | None


class Client(ABC):
    """A client of the platform, made by `seatrial.connect`.

    A refusal is raised as a `SeatrialError`, with its `code` and its `remedy`.
    """

    async def submit(self, /, model_repo: str | None = None, **fields: object) -> str:
        """Submits a repo, or a `provider` and its `model`, with any of a submission's fields, and returns its id."""
        given = {key: it.model_dump(exclude_unset=True) if isinstance(it, Record) else it for key, it in fields.items()}
        receipt = require_accepted(await self.publish(to_jsonable_python({"model_repo": model_repo, **given})))
        assert receipt.submission_id is not None
        return receipt.submission_id

    async def wait(self, submission_id: str, timeout: float | None = None) -> StatusChanged:
        """Waits for the current run to leave `pending`, and returns that status. A timeout raises TimeoutError."""
        async with asyncio.timeout(timeout):
            status = await self.status(submission_id)
            run = status.run
            while (status.run, status.status) == (run, Status.PENDING):
                await asyncio.sleep(POLL_SECONDS)
                status = await self.status(submission_id)
            if status.run == run and status.previous in (None, Status.PENDING):
                return status
            async with aclosing(self.events(submission_id)) as events:
                return await anext(
                    event
                    async for event in events
                    if isinstance(event, StatusChanged) and event.run == run and event.status is not Status.PENDING
                )

    async def wait_for_report(self, submission_id: str, timeout: float | None = None) -> RunReport:
        """Waits until the stages that follow `deployed` have ended too, and returns the complete report."""
        async with asyncio.timeout(timeout):
            while not (report := await self.report(submission_id)).settled:
                await asyncio.sleep(POLL_SECONDS)
            return report

    async def submissions(
        self,
        *,
        status: str | Sequence[str] = (),
        developer_uid: str | None = None,
        model_repo: str | None = None,
        labels: Mapping[str, str | None] | None = None,
        older_than: Age = None,
        newer_than: Age = None,
    ) -> list[Summary]:
        """Lists the submissions that meet every filter, oldest change first. A label of None matches any value."""
        wanted = {
            "status": [status] if isinstance(status, str) else list(status),
            "developer_uid": developer_uid,
            "model_repo": model_repo,
            "label": [key if value is None else f"{key}={value}" for key, value in (labels or {}).items()],
            "older_than": older_than,
            "newer_than": newer_than,
        }
        return await self.select(checked(Filter, wanted))

    async def chat(self, /, submission_id: str, message: str, **fields: object) -> str:
        """Returns a deployed model's reply to one message. The fields are those of a `PredictRequest`."""
        usual = {"chat_history": [{"sender": "user", "message": message}], "prefer_chat_template": True}
        request = checked(PredictRequest, usual | fields)
        return (await self.predict(submission_id, request)).predictions[0]

    async def deactivate(self, submission_id: str, run: int | None = None, force: bool = False) -> Receipt:
        """Takes a submission out of service. With `run` it is refused unless that run is current."""
        return require_accepted(await self.request("deactivate", submission_id, run, force=force))

    async def teardown(self, submission_id: str, run: int | None = None, force: bool = False) -> Receipt:
        """Takes a submission out of service and removes its predictor. One that an alias holds needs `force`."""
        return require_accepted(await self.request("teardown", submission_id, run, force=force))

    async def redeploy(self, submission_id: str, run: int | None = None) -> Receipt:
        """Starts a submission's next run."""
        return require_accepted(await self.request("redeploy", submission_id, run))

    async def pin(self, submission_id: str, run: int | None = None) -> Receipt:
        """Keeps a submission from being retired."""
        return require_accepted(await self.request("pin", submission_id, run))

    async def unpin(self, submission_id: str, run: int | None = None) -> Receipt:
        return require_accepted(await self.request("unpin", submission_id, run))

    async def share(self, submission_id: str, run: int | None = None) -> Receipt:
        """Sets a submission's visibility to `team`, so that every developer may call it."""
        return require_accepted(await self.request("share", submission_id, run))

    async def unshare(self, submission_id: str, run: int | None = None) -> Receipt:
        """Makes a submission private: it answers only its owner, admins, and callers of its aliases."""
        return require_accepted(await self.request("unshare", submission_id, run))

    async def rerun(
        self, submission_id: str, stage: str, run: int | None = None, suites: str | Sequence[str] = ()
    ) -> Receipt:
        """Applies a stage to a deployed model, again or for the first time. With `suites`, `evaluate` runs those."""
        names = [suites] if isinstance(suites, str) else suites
        return require_accepted(await self.request("rerun", submission_id, run, stage, suites=names))

    async def wait_for_rerun(self, receipt: Receipt, timeout: float | None = None) -> Repeated:
        async with asyncio.timeout(timeout), aclosing(self.events(receipt.submission_id or "")) as events:
            return await anext(it async for it in events if isinstance(it, Repeated) and it.take == receipt.seq)

    async def promote(self, /, submission_id: str, alias: str, **fields: object) -> AliasState:
        """Points an alias at a submission. The fields are those of `PUT /aliases/{name}`, such as `canary`."""
        return await self.move_alias("promote", alias, checked(Promotion, {"submission_id": submission_id, **fields}))

    async def set_fallbacks(self, alias: str, fallbacks: Sequence[str], *, force: bool = False) -> AliasState:
        """Sets who answers, in order, when an alias's model does not. An empty list turns falling back off."""
        return await self.move_alias("promote", alias, checked(Promotion, {"fallbacks": fallbacks, "force": force}))

    async def configure_alias(self, /, alias: str, **fields: object) -> AliasState:
        """Changes an alias's `developer_uid`, `fallbacks`, `record` or `readers`, and leaves any canary running."""
        return await self.move_alias("promote", alias, checked(Promotion, fields))

    async def rollback(self, alias: str, why: str | None = None) -> AliasState:
        """Ends an alias's canary, or else points the alias back at what it pointed to before."""
        return await self.move_alias("rollback", alias, checked(Move, {"why": why}))

    async def remove_alias(self, alias: str, why: str | None = None) -> AliasState:
        return await self.move_alias("unalias", alias, checked(Move, {"why": why}))

    async def usage(self, since: Age = None, until: Age = None, by: str | Sequence[str] = ()) -> UsageReport:
        """Sums the usage over a period, by any of `submission`, `alias`, `developer`, `caller` and `day`."""
        given = {"since": since, "until": until, "by": by}
        return await self.sum_usage(checked(UsageQuery, {name: value for name, value in given.items() if value}))

    async def requests(self, /, *, limit: int = 50, **filters: object) -> list[LoggedRequest]:
        """Returns the newest records in the request log that meet every filter, as in `GET /requests`."""
        query = checked(RequestQuery, {name: value for name, value in filters.items() if value is not None})
        found = list[LoggedRequest]()
        while len(found) < limit:
            page = await self.find_requests(query.model_copy(update={"limit": min(limit - len(found), MAX_PAGE)}))
            found += page.requests
            if page.next is None:
                break
            query = query.model_copy(update={"cursor": page.next})
        return found

    async def logged_request(self, request_id: str) -> LoggedRequest:
        """Returns the record that a reply's `X-Request-Id` names."""
        if not (found := await self.requests(id=request_id, limit=1)):
            raise unknown_request()
        return found[0]

    async def set_recording(self, /, name: str, content: bool = True, **fields: object) -> None:
        """Says whether an alias, a model or `arena` keeps content. The fields are `sample` and `keep_days`."""
        wanted = checked(Recording, {"content": content, **fields})
        if is_alias_name(name) and (name != ARENA or ARENA in [each.name for each in await self.aliases()]):
            await self.move_alias("promote", name, Promotion(record=wanted))
        else:
            await self.put_recording(name, wanted)

    async def set_readers(self, alias: str, developers: Sequence[str]) -> AliasState:
        """Sets the developers who may read, backtest and export an alias's traffic."""
        return await self.move_alias("promote", alias, checked(Promotion, {"readers": developers}))

    async def backtest(self, /, alias: str, candidates: str | Sequence[str], **fields: object) -> Backtest:
        """Replays an alias's recorded requests on candidates, and waits for the report. See `start_backtest`."""
        found = await self.start_backtest(alias, candidates, **fields)
        while not found.has_ended:
            await asyncio.sleep(2 * POLL_SECONDS)
            found = await self.backtest_report(found.id)
        if error := found.reason:
            kind = SubmissionError if error.fault == "submission" else PlatformError
            raise kind(error.code, error.message, error.remedy or "")
        return found

    async def pause(self, stage: str, why: str | None = None) -> Pause:
        """Lets a stage finish what it has begun, and begin nothing more."""
        return await self.switch(checked(Pause, {"stage": stage.lower(), "paused": True, "why": why}))

    async def resume(self, stage: str) -> Pause:
        return await self.switch(checked(Pause, {"stage": stage.lower(), "paused": False}))

    async def find_requests(self, query: RequestQuery) -> RequestPage:
        """Returns one page of the request log, for a query that is already validated."""
        given = query.model_dump(mode="json", exclude_defaults=True)
        parameters = URL().with_query({name: str(value) for name, value in given.items()})
        return RequestPage.model_validate(await self.call("GET", f"/requests{parameters}"))

    async def recordings(self) -> Recordings:
        """Returns what is recorded for each model and for the arena. An alias's setting is in its own `record`."""
        return Recordings.model_validate(await self.call("GET", "/recording"))

    async def put_recording(self, name: str, wanted: Recording) -> None:
        """Sends the request behind `set_recording`, for a model or the arena."""
        await self.call("PUT", f"/recording/{checked_id(name)}", wanted.model_dump())

    async def apply_policy(self, policy: PolicySource, dry_run: bool = False) -> AppliedPolicy:
        """Replaces the policy with a file's or a mapping's, and uploads its suites' files. It needs the gateway."""
        return await send_policy(self.call, policy, dry_run)

    async def create_key(self, /, name: str, role: str, **terms: object) -> NewKey:
        """Makes a key, whose secret is shown only now. The terms are the other fields of `POST /keys`."""
        request = checked(KeyRequest, {"name": name, "role": role, **terms})
        return NewKey.model_validate(await self.call("POST", "/keys", request.model_dump(mode="json")))

    async def keys(self) -> list[KeyState]:
        """Lists the keys in the order of their names, with their limits and what each has used this month."""
        return [KeyState.model_validate(each) for each in await self.call("GET", "/keys")]

    async def revoke_key(self, name: str) -> Key:
        """Revokes a stored key. Every gateway refuses it within seconds."""
        return Key.model_validate(await self.call("DELETE", f"/keys/{quote(name, safe='')}"))

    async def give_feedback(self, /, **fields: object) -> None:
        """Rates a reply. The fields are those of a thumb in `POST /feedback`, such as `request_id` and `correction`."""
        await self.call("POST", "/feedback", {"kind": "thumbs", **fields})

    async def erase(self, user: str) -> ErasureStatus:
        """Starts erasing all that an end user has sent. `erasure` tells when that is done."""
        return ErasureStatus.model_validate(await self.call("DELETE", _path_of_user(user)))

    async def erasure(self, user: str) -> ErasureStatus:
        """Returns how far a user's latest erasure has come."""
        return ErasureStatus.model_validate(await self.call("GET", f"{_path_of_user(user)}/erasure"))

    async def start_backtest(self, /, alias: str, candidates: str | Sequence[str], **fields: object) -> Backtest:
        """Starts a backtest. The fields are any of `since`, `samples`, `seed` and `margin`."""
        given = {"alias": alias, "candidates": [candidates] if isinstance(candidates, str) else candidates, **fields}
        body = checked(BacktestRequest, given).model_dump(mode="json")
        return Backtest.model_validate(await self.call("POST", "/backtests", body))

    async def backtest_report(self, backtest_id: str) -> Backtest:
        """Returns a backtest's progress, or its report once it has ended."""
        return Backtest.model_validate(await self.call("GET", f"/backtests/{checked_backtest_id(backtest_id)}"))

    async def backtests(self) -> list[Backtest]:
        """Lists the last 100 backtests that the caller may read, newest first."""
        return [Backtest.model_validate(each) for each in await self.call("GET", "/backtests")]

    async def backtest_replies(
        self, backtest_id: str, candidate: str = "", offset: int = 0, limit: int = 20
    ) -> ComparedReplies:
        """Returns a page of one or all candidates' replies that differ from the recorded ones, the worst first."""
        path = URL(f"/backtests/{checked_backtest_id(backtest_id)}/replies")
        page = await self.call("GET", str(path.with_query(candidate=candidate, offset=offset, limit=limit)))
        return ComparedReplies.model_validate(page)

    @abstractmethod
    async def call(self, method: str, path: str, body: Mapping[str, object] | None = None) -> Any:
        """Calls any route of the gateway, over NATS too, and returns its JSON."""

    @abstractmethod
    async def publish(self, body: Mapping[str, object]) -> Receipt:
        """Sends the body of a `submission.created`, for a model or a blend. A rejection is in the receipt."""

    @abstractmethod
    async def request(
        self,
        action: str,
        submission_id: str,
        run: int | None = None,
        stage: str | None = None,
        force: bool = False,
        suites: Sequence[str] = (),
    ) -> Receipt:
        """Asks for a lifecycle action, such as `pin`, and waits until it applies. A rejection is in the receipt."""

    @abstractmethod
    async def status(self, submission_id: str) -> StatusChanged: ...

    @abstractmethod
    async def report(self, submission_id: str) -> RunReport:
        """Returns the report of a submission's current run, with each stage's outcome."""

    @abstractmethod
    def events(self, submission_id: str) -> AsyncGenerator[SubmissionEvent]:
        """Yields a submission's statuses, outcomes, progress, health and log lines, from the first. It never ends."""

    @abstractmethod
    async def logs(self, submission_id: str) -> list[LogLine]: ...

    @abstractmethod
    async def select(self, wanted: Filter) -> list[Summary]:
        """Lists the submissions that meet a filter that is already validated."""

    @abstractmethod
    async def predict(self, submission_id: str, request: PredictRequest) -> PredictResponse:
        """Returns the reply of a model, a blend or an alias. The request goes through the gateway, over NATS too."""

    @abstractmethod
    async def leaderboard(self, limit: int = 200) -> dict[str, LeaderboardRow]:
        """Returns a row for each deployed or rated submission, by id, best first."""

    @abstractmethod
    async def compare(self, a: str, b: str) -> Comparison:
        """Compares two submissions' figures, and says which differences are more than noise."""

    @abstractmethod
    async def aliases(self) -> list[AliasState]:
        """Lists every alias in the order of their names, each with its canary's progress."""

    @abstractmethod
    async def alias(self, name: str) -> AliasState: ...

    @abstractmethod
    async def alias_history(self, name: str) -> list[Alias]:
        """Lists an alias's last 100 moves, newest first."""

    @abstractmethod
    async def move_alias(self, action: str, name: str, move: Move) -> AliasState:
        """Sends the request behind `promote`, `rollback` and `remove_alias`."""

    @abstractmethod
    async def sum_usage(self, query: UsageQuery) -> UsageReport:
        """Sums the usage for a query that is already validated."""

    @abstractmethod
    async def policy(self) -> PolicyState:
        """Returns the policy that is in force, with its revision."""

    @abstractmethod
    async def policy_history(self) -> list[PolicyState]:
        """Lists the policy's revisions as they were stored, newest first."""

    @abstractmethod
    async def feedback(self, name: str, limit: int = 100) -> list[Feedback]:
        """Lists the last thumbs on a submission or an alias, newest first."""

    @abstractmethod
    async def stages(self) -> list[StageState]:
        """Lists the declared stages, in the order in which a run meets them."""

    @abstractmethod
    async def remove_stage(self, name: str) -> None:
        """Removes an outside stage whose worker has stopped. Runs that wait for it go on without it."""

    @abstractmethod
    async def switch(self, wanted: Pause) -> Pause:
        """Sends the request behind `pause` and `resume`."""

    @abstractmethod
    async def dead_letters(self) -> list[DeadLetter]:
        """Lists the messages that a service kept failing on, and has set aside."""

    @abstractmethod
    async def replay(self, seq: int, discard: bool = False) -> list[DeadLetter]:
        """Retries a message that was set aside, or with `discard` drops it. Returns once that is done."""


def checked(kind: type[R], fields: Mapping[str, object]) -> R:
    """Parse a caller's fields as a record, and raise every fault in one `SubmissionError`."""
    try:
        return parse(kind, fields)
    except InvalidInputError as faults:
        raise SubmissionError("invalid_request", str(faults), "Correct the fields that the message names.") from None


def checked_id(typed: str) -> str:
    """Validate an id that a user gave, before it becomes part of a path or a subject."""
    if not re.fullmatch(ID_PATTERN, typed.strip()):
        raise unknown_submission(typed)
    return typed.strip()


def _path_of_user(user: str) -> str:
    """Name a user by a digest, which fits in any URL and keeps the name out of a proxy's log."""
    if not user:
        raise SubmissionError("invalid_request", "user: should not be empty", "Give the end user's name.")
    return f"/users/{name_digest(user)}"
