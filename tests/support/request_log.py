"""Rows for the request log, and ways to get them into the `store` fixture's bucket."""

from collections import defaultdict

from seatrial_common.contract.base import now
from seatrial_common.contract.request_log import RequestRow, new_request_id
from seatrial_log.writer import LogWriter


def request_row(prompt=None, answer=None, time=None, **fields):
    """A request to `prod` that `model_v1` answered. With a prompt, its content was recorded."""
    time = time or now()
    defaults = {"id": new_request_id(time), "time": time, "alias": "prod", "model": "model_v1", "role": "incumbent"}
    if prompt is not None:
        defaults["request"] = {"messages": [{"role": "user", "content": prompt}]}
        defaults |= {"reply": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
    return RequestRow(**defaults | fields)


def put_rows(store, rows):
    """Write rows of any tables, as the recorder would. No recorder may be writing meanwhile."""
    by_kind = defaultdict(list)
    for row in rows:
        by_kind[type(row)].append(row)
    for kind, of_kind in by_kind.items():
        LogWriter(store).append(kind, of_kind)
    return rows
