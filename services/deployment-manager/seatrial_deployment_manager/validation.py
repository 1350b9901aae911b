"""Checks a `created` body against the schema and against what this installation offers."""

from contextlib import suppress

from pydantic import ValidationInfo, field_validator

from seatrial_common.contract.blends import BlendCreated
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.inbound import InvalidInputError, load_object, parse
from seatrial_common.contract.repos import is_folder
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import CALIBRATED, Created
from seatrial_common.messaging.bus import Bus
from seatrial_common.storage.folders import is_under
from seatrial_deployment_manager.settings import ManagerSettings


class _Offered(Created):
    @field_validator("model_repo", "reward_repo")
    @classmethod
    def _in_roots(cls, repo: str | None, info: ValidationInfo[ManagerSettings]) -> str | None:
        if repo and is_folder(repo) and not is_under(repo, info.context.model_roots):
            raise ValueError("the folder is outside SEATRIAL_MODEL_ROOTS")
        return repo

    @field_validator("revision")
    @classmethod
    def _of_a_hub_repo(cls, revision: str | None, info: ValidationInfo[ManagerSettings]) -> str | None:
        if revision and is_folder(info.data.get("model_repo", "")):
            raise ValueError("a folder has no revisions")
        return revision

    @field_validator("hardware")
    @classmethod
    def _known_hardware(cls, name: str | None, info: ValidationInfo[ManagerSettings]) -> str | None:
        if name and name not in info.context.profiles:
            raise ValueError(f"should be one of {', '.join(info.context.profiles)}")
        return name

    @field_validator("calibrate")
    @classmethod
    def _of_four_bits(cls, calibrate: bool | None, info: ValidationInfo[ManagerSettings]) -> bool | None:
        if calibrate and info.data.get("profile", CALIBRATED[0]) not in CALIBRATED:
            raise ValueError("only the profiles q4 and q4z are calibrated")
        return calibrate


def validate(data: bytes, settings: ManagerSettings) -> Created | BlendCreated:
    """Raises InvalidInputError, naming every fault."""
    body = load_object(data)
    return parse(BlendCreated, body) if "members" in body else parse(_Offered, body, context=settings)


def read_created(data: bytes) -> Created | BlendCreated:
    """The same without what depends on the installation, for a message that has been judged."""
    body = load_object(data)
    return parse(BlendCreated, body) if "members" in body else parse(Created, body)


async def check_members(bus: Bus, blend: BlendCreated) -> None:
    faults = []
    for index, member in enumerate(blend.members):
        status = await bus.get(StatusChanged, submission_id=member.submission_id)
        if status is None or not (blend.developer_uid is None or status.is_shown_to(blend.developer_uid)):
            state = "not a submission" if blend.developer_uid is None else "not one"
        else:
            state = "a blend" if status.kind == "blend" else status.status
        if state is not Status.DEPLOYED:
            faults.append(f"members.{index}: should be a deployed model, and {member.submission_id} is {state}")
    if faults:
        raise InvalidInputError("; ".join(faults))


def request_id_of(data: bytes) -> str | None:
    """Lets a publisher recognise its message even when the rest of it is wrong."""
    return text_of(data, "request_id")


def text_of(data: bytes, field: str) -> str | None:
    """One field of a body that may be wrong in any other way."""
    with suppress(InvalidInputError):
        if isinstance(text := load_object(data, limit=len(data)).get(field), str):
            return text[:256]
    return None
