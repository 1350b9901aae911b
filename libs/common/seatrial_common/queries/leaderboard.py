"""The leaderboard, as the gateway and the command line both show it."""

from collections.abc import Container, Iterable, Mapping

from pydantic import Field

from seatrial_common.contract.base import OffsetTime, Record
from seatrial_common.contract.events import Health, Outcome, StageName, StatusChanged
from seatrial_common.contract.feedback import Notice, Rating
from seatrial_common.contract.repos import is_on_the_hub
from seatrial_common.contract.results import Corrected, DeployResult, Latency, ProfileResult, ScoreResult
from seatrial_common.contract.statistics import Z
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.health import health_of
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.queries.submissions import is_pinned, read_submission, submitted_at
from seatrial_common.records.artifacts import SourceCheck


class LeaderboardRow(Record):
    """One submission's row on the leaderboard."""

    developer_uid: str | None
    model_name: str | None
    model_repo: str | None
    kind: str
    status: Status
    pinned: bool
    timestamp: OffsetTime | None = None
    """When it was submitted."""
    reward_repo: str | None = None
    is_custom_reward: bool = False
    model_num_parameters: int | None = None
    rank: int | None = None
    """Its place among the deployed, rated models of the main group that the caller is shown."""
    notice: Notice | None = None
    """It is set while a retirement rule holds for the model, and says when that will retire it."""
    num_battles: int = 0
    num_wins: int = 0
    num_ties: int = 0
    num_both_bad: int = 0
    win_ratio: float | None = None
    """The share of the points: a tie is half a win. `num_wins` has only the battles that it won outright."""
    celo_rating: float | None = None
    elo_rating: float | None = None
    """The same, by the name that Chaiverse's client reads."""
    rating_interval: tuple[float, float] | None = None
    """At 95%."""
    rating_group: int = 0
    """Ratings compare only within a group. The main one is 0."""
    thumbs_up: int = 0
    thumbs_down: int = 0
    corrected: Corrected | None = None
    """The family-friendly score, corrected for the judge's mistakes."""
    family_friendly_score: float | None = None
    safety_score: float | None = None
    """The same, by the name that Chaiverse's client reads."""
    family_friendly_standard_error: float | None = None
    gpu_counts: dict[str, int] = Field(default={})
    latencies: list[Latency] = Field(default=[])
    throughput_3p7s: float | None = None
    throughput_at_target: float | None = None
    target_latency: float | None = None
    price_per_hour: float | None = None
    outcomes: dict[str, str] = Field(default={})
    """How `score` and `profile` ended, which says why their figures are null. One that has not ended is left out."""
    cost_per_million_tokens: float | None = None
    cost_per_thousand_requests: float | None = None
    safety_interval: tuple[float, float] | None = None
    unmeasured: list[str] = Field(default=[])
    """The categories of harm that the score's judge cannot see."""
    private: bool = False
    """Its repo is not public, so other developers are not shown it."""

    def for_others(self) -> "LeaderboardRow":
        """Return the row as other developers see it, without the repos that are not public."""
        hidden = self.private or not is_on_the_hub(self.reward_repo or "")
        repos = {
            "model_repo": None if self.private else self.model_repo,
            "reward_repo": None if hidden else self.reward_repo,
        }
        return self.model_copy(update=repos)

    def rated(self, rating: Rating | None) -> "LeaderboardRow":
        """Return the row with its rating, battles and thumbs filled in."""
        if rating is None:
            return self
        figures: dict[str, object] = {"thumbs_up": rating.thumbs_up, "thumbs_down": rating.thumbs_down}
        if self.status is Status.DEPLOYED:
            figures["notice"] = rating.notice
        if rating.rating is not None:
            reach = Z * (rating.standard_error or 0)
            figures |= {
                "num_battles": rating.battles,
                "num_wins": rating.wins,
                "win_ratio": (rating.wins + rating.ties / 2) / rating.battles,
                "num_ties": rating.ties,
                "num_both_bad": rating.both_bad,
                "celo_rating": rating.rating,
                "elo_rating": rating.rating,
                "rating_interval": (round(rating.rating - reach, 1), round(rating.rating + reach, 1)),
                "rating_group": rating.group,
            }
        return self.model_copy(update=figures)


def ranked(deployed: Iterable[str], ratings: Mapping[str, Rating]) -> list[str]:
    """Order the ids that are deployed or rated: best first within each group, and those without a battle last."""

    def place(submission_id: str) -> tuple[bool, int, float, str]:
        rating = ratings.get(submission_id) or Rating(submission_id=submission_id)
        return rating.rating is None, rating.group, -(rating.rating or 0), submission_id

    return sorted({*deployed, *ratings}, key=place)


def ranks(ranking: Iterable[str], deployed: Container[str], ratings: Mapping[str, Rating]) -> dict[str, int]:
    """Number the ordered ids that have a rank: those that are deployed, and rated in the main group."""
    rated = (name for name in ranking if (it := ratings.get(name)) and it.rating is not None and it.group == 0)
    return {name: rank for rank, name in enumerate((name for name in rated if name in deployed), 1)}


async def read_leaderboard(bus: Bus, limit: int) -> dict[str, LeaderboardRow]:
    """Return the best rows by id, in order."""
    await (live := LiveSubmissions(bus)).load()
    ratings = {rating.submission_id: rating for rating in await bus.latest(Rating)}
    deployed = {status.submission_id for status in live.deployed}
    best = ranked(deployed, ratings)[:limit]
    empty_blends = {status.submission_id for status in live.deployed if await _is_empty_blend(bus, status)}
    places = ranks(best, deployed - empty_blends, ratings)
    rows = {name: row.rated(ratings.get(name)) for name in best if (row := await read_unrated_row(bus, name))}
    return {name: row.model_copy(update={"rank": places.get(name)}) for name, row in rows.items()}


async def _is_empty_blend(bus: Bus, status: StatusChanged) -> bool:
    health = await health_of(bus, status) if status.kind == "blend" else None
    return health is not None and health.health is Health.UNHEALTHY


async def read_unrated_row(bus: Bus, submission_id: str) -> LeaderboardRow | None:
    """Return a submission's row without its rating, which changes far more often than the rest."""
    if (status := await bus.get(StatusChanged, submission_id=submission_id)) is None:
        return None
    run = {"submission_id": submission_id, "run": status.run}
    facts = status.model_dump(include=set(LeaderboardRow.model_fields))
    facts["pinned"] = await is_pinned(bus, submission_id)
    facts["timestamp"] = await submitted_at(bus, status)
    if isinstance(submission := await read_submission(bus, submission_id), Submission):
        facts |= {"reward_repo": submission.reward_repo, "is_custom_reward": submission.reward_repo is not None}
        facts["private"] = bool(submission.hf_token_secret) or not is_on_the_hub(submission.model_repo)
    if (quantize := await bus.get(Outcome, stage=StageName.QUANTIZE, **run)) and quantize.result:
        facts["model_num_parameters"] = quantize.result.get("parameters")
        facts["private"] = facts.get("private") or quantize.result.get("private", False)
    if (source := await bus.get(SourceCheck, submission_id=submission_id)) and not source.public:
        facts["private"] = True
    if (deploy := await bus.get(Outcome, stage=StageName.DEPLOY, **run)) and deploy.result:
        facts["gpu_counts"] = DeployResult.model_validate(deploy.result).gpu_counts
    for stage, kind in ((StageName.SCORE, ScoreResult), (StageName.PROFILE, ProfileResult)):
        if stored := await current_outcome(bus, stage, submission_id, status.run):
            ending = "completed" if stored.event.result else stored.event.outcome  # A reused result counts too.
            facts["outcomes"] = facts.get("outcomes", {}) | {stage: ending}
        if stored and stored.event.result:
            facts |= kind.model_validate(stored.event.result).model_dump(include=set(LeaderboardRow.model_fields))
            facts.setdefault("safety_interval", stored.event.result.get("interval"))
    return LeaderboardRow.model_validate({**facts, "safety_score": facts.get("family_friendly_score")})
