"""Reads stored records, converting those that an earlier release wrote to today's form.

This module and the `migration` package are the only code that knows how earlier releases stored things. A record that
can be converted by itself is converted here, each time it is read. What needs other records is migrated at start-up.
"""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from seatrial_common.contract.base import M
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.contract.submission import Submission
from seatrial_common.records.pools import Pool
from seatrial_common.records.saved_work import PermanentResult, SavedResult

Fields = dict[str, Any]

_SAVED_WORK_KEYS = {"result": "fingerprint", "fidelity": "artifact", "ballot": "nonce", "proof": "key"}
"""For each scope of saved work, the field that held its key."""


def _with_explicit_settings(stored: Fields) -> Fields:
    """Format 1 did not record which settings were chosen. It applied them all, and treated every chat as role-play."""
    if stored.get("explicit") is not None:
        return stored
    return stored | {"explicit": sorted(GenerationParams.model_fields), "chat_style": "roleplay"}


def _with_pinned_flow(stored: Fields) -> Fields:
    """Format 1 pinned no flow. Its runs have the built-in stages, which is what sequence 0 stands for."""
    return stored | {"flow_seq": stored.get("flow_seq") or 0}


def _with_gate_waits(stored: Fields) -> Fields:
    """Declarations did not say which stages wait for gates. It was the built-in ones that do so today."""
    waiting = {stage.name for stage in Flow().stages if stage.waits_for_gates}
    return stored | {"stages": [{"waits_for_gates": each["name"] in waiting} | each for each in stored["stages"]]}


def _as_saved_result(stored: Fields) -> Fields:
    """Earlier releases had a record type for each kind of saved work, on the subjects that are still used."""
    for scope, key_field in _SAVED_WORK_KEYS.items():
        if key_field in stored and "record" not in stored:
            record = stored["result"] if scope == "fidelity" else stored
            return {"scope": scope, "key": stored[key_field], "record": record}
    return stored


def _with_claim_amounts(stored: Fields) -> Fields:
    """A claim's amount was called `gpus`, even when it was memory."""
    return stored | {"claims": [{"amount": each.get("gpus")} | each for each in stored.get("claims", [])]}


_CONVERTERS: dict[type[BaseModel], Callable[[Fields], Fields]] = {
    Flow: _with_gate_waits,
    PermanentResult: _as_saved_result,
    SavedResult: _as_saved_result,
    Pool: _with_claim_amounts,
    PredictorConfig: _with_explicit_settings,
    StatusChanged: _with_pinned_flow,
    Submission: _with_explicit_settings,
}


def read_record(kind: type[M], data: bytes | str) -> M:
    """Parse a stored record of any release. Raises pydantic's ValidationError if it is not one of this kind."""
    if convert := _CONVERTERS.get(kind):
        try:
            stored = from_json(data)
        except ValueError:
            stored = None  # Validation, below, names the fault.
        if isinstance(stored, dict):
            data = to_json(convert(stored))
    return kind.model_validate_json(data)
