"""The log's tables. A table that is listed here is written, compacted, erased and expired like the others."""

from seatrial_common.contract.backtest_replies import BacktestReplyRow
from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.contract.request_log import RequestRow, Row

TABLES: dict[str, type[Row]] = {kind.TABLE: kind for kind in (RequestRow, FeedbackRow, BacktestReplyRow)}
