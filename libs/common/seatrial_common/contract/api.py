"""What the gateway and its Python client agree on, beside the events themselves."""

from seatrial_common.contract.base import Record

RECEIPT_HEADER = "X-Seatrial-Receipt"
"""The receipt behind an answer, as JSON without its reason. The bodies keep Chaiverse's shapes."""
USER_HEADER = "X-Seatrial-User"
"""Names an application's own user, to whom a ballot and a side of a canary then belong."""


class Fault(Record):
    code: str
    message: str
    remedy: str | None = None


class Error(Record):
    error: Fault
