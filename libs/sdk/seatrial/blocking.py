"""The synchronous client, for code that has no event loop, or cannot use its own, as in a notebook."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from anyio.from_thread import BlockingPortal

from seatrial.client import Client
from seatrial_common.queries.timeline import SubmissionEvent

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[Client, P], Awaitable[T]]) -> Callable[Concatenate["BlockingClient", P], T]:
    @wraps(method, updated=())
    def call(self: "BlockingClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        result: T = self._portal.call(partial(getattr(self._client, method.__name__), *arguments, **options))
        return result

    return call


class BlockingClient:
    """Made by `with seatrial.connect(...)`. It has `Client`'s methods, which run on a thread of its own."""

    def __init__(self, client: Client, portal: BlockingPortal) -> None:
        self._client = client
        self._portal = portal

    call = _blocking(Client.call)
    submit = _blocking(Client.submit)
    publish = _blocking(Client.publish)
    wait = _blocking(Client.wait)
    wait_for_report = _blocking(Client.wait_for_report)
    status = _blocking(Client.status)
    report = _blocking(Client.report)
    logs = _blocking(Client.logs)
    submissions = _blocking(Client.submissions)
    select = _blocking(Client.select)
    chat = _blocking(Client.chat)
    predict = _blocking(Client.predict)
    request = _blocking(Client.request)
    deactivate = _blocking(Client.deactivate)
    teardown = _blocking(Client.teardown)
    redeploy = _blocking(Client.redeploy)
    pin = _blocking(Client.pin)
    unpin = _blocking(Client.unpin)
    share = _blocking(Client.share)
    unshare = _blocking(Client.unshare)
    rerun = _blocking(Client.rerun)
    wait_for_rerun = _blocking(Client.wait_for_rerun)
    leaderboard = _blocking(Client.leaderboard)
    compare = _blocking(Client.compare)
    promote = _blocking(Client.promote)
    rollback = _blocking(Client.rollback)
    set_fallbacks = _blocking(Client.set_fallbacks)
    configure_alias = _blocking(Client.configure_alias)
    remove_alias = _blocking(Client.remove_alias)
    aliases = _blocking(Client.aliases)
    alias = _blocking(Client.alias)
    alias_history = _blocking(Client.alias_history)
    move_alias = _blocking(Client.move_alias)
    usage = _blocking(Client.usage)
    sum_usage = _blocking(Client.sum_usage)
    requests = _blocking(Client.requests)
    logged_request = _blocking(Client.logged_request)
    find_requests = _blocking(Client.find_requests)
    recordings = _blocking(Client.recordings)
    set_recording = _blocking(Client.set_recording)
    put_recording = _blocking(Client.put_recording)
    set_readers = _blocking(Client.set_readers)
    policy = _blocking(Client.policy)
    policy_history = _blocking(Client.policy_history)
    apply_policy = _blocking(Client.apply_policy)
    create_key = _blocking(Client.create_key)
    keys = _blocking(Client.keys)
    revoke_key = _blocking(Client.revoke_key)
    give_feedback = _blocking(Client.give_feedback)
    feedback = _blocking(Client.feedback)
    erase = _blocking(Client.erase)
    erasure = _blocking(Client.erasure)
    backtest = _blocking(Client.backtest)
    start_backtest = _blocking(Client.start_backtest)
    backtest_report = _blocking(Client.backtest_report)
    backtests = _blocking(Client.backtests)
    backtest_replies = _blocking(Client.backtest_replies)
    stages = _blocking(Client.stages)
    remove_stage = _blocking(Client.remove_stage)
    pause = _blocking(Client.pause)
    resume = _blocking(Client.resume)
    switch = _blocking(Client.switch)
    dead_letters = _blocking(Client.dead_letters)
    replay = _blocking(Client.replay)

    def events(self, submission_id: str) -> Iterator[SubmissionEvent]:
        """Yields a submission's statuses, outcomes, progress, health and log lines, from the first. It never ends."""
        events = self._client.events(submission_id)
        try:
            while True:
                yield self._portal.call(events.__anext__)
        finally:
            with suppress(RuntimeError):  # The connection has closed, or an interrupted read is still under way.
                self._portal.call(events.aclose)
