"""Seatrial's Python API: a client of the platform, the decorator that makes a stage, and the event types.

What this package exports keeps working in every later release. It loads neither torch nor a service.
"""

from importlib.metadata import version

from seatrial.blocking import BlockingClient
from seatrial.client import Client
from seatrial.connection import connect
from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.backtests import Backtest
from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.erasure import ErasureStatus
from seatrial_common.contract.events import (
    Health,
    HealthChanged,
    LogLine,
    Outcome,
    Progress,
    Reason,
    Receipt,
    Repeated,
    StatusChanged,
)
from seatrial_common.contract.feedback import Feedback
from seatrial_common.contract.keys import Key, KeyState, NewKey
from seatrial_common.contract.policy import AppliedPolicy, PolicyState
from seatrial_common.contract.predict import ChatMessage, PredictRequest, PredictResponse
from seatrial_common.contract.recording import LoggedRequest, Recording, Recordings
from seatrial_common.contract.results import (
    DeployResult,
    FidelityResult,
    ProfileResult,
    QuantizeResult,
    ScoreResult,
    StressResult,
)
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.contract.suites import EvaluateResult
from seatrial_common.contract.usage import UsageReport
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError, SubmissionError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.queries.aliases import AliasState
from seatrial_common.queries.comparison import Comparison
from seatrial_common.queries.flow import StageState
from seatrial_common.queries.leaderboard import LeaderboardRow
from seatrial_common.queries.listing import Summary
from seatrial_common.queries.report import RunReport
from seatrial_common.stages.cores import check_lease as take_turn
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Failed, Stage, stage

__version__ = version("seatrial")

__all__ = [
    "Alias",
    "AliasState",
    "AppliedPolicy",
    "Backtest",
    "BlockingClient",
    "ChatMessage",
    "Client",
    "Comparison",
    "DeadLetter",
    "DeployResult",
    "ErasureStatus",
    "EvaluateResult",
    "Failed",
    "Feedback",
    "FidelityResult",
    "FinalError",
    "Health",
    "HealthChanged",
    "Key",
    "KeyState",
    "LeaderboardRow",
    "LogLine",
    "LoggedRequest",
    "NewKey",
    "OutageError",
    "Outcome",
    "Pause",
    "PlatformError",
    "PolicyState",
    "PredictRequest",
    "PredictResponse",
    "ProfileResult",
    "Progress",
    "QuantizeResult",
    "Reason",
    "Receipt",
    "Recording",
    "Recordings",
    "Repeated",
    "RetryAfter",
    "Run",
    "RunReport",
    "ScoreResult",
    "SeatrialError",
    "Stage",
    "StageState",
    "Status",
    "StatusChanged",
    "StressResult",
    "Submission",
    "SubmissionError",
    "Summary",
    "UsageReport",
    "connect",
    "stage",
    "take_turn",
]
