"""The models that Seatrial's judges are made of, each with its commit, so that a score means the same next year."""

from seatrial_common.contract.hardware import GUARD_JUDGE

GUARD = GUARD_JUDGE, "fada3b2f655b89601929198343c94cd2f64d93cc"
TOXIC_BERT = "unitary/toxic-bert", "4d6c22e74ba2fdd26bc4f7238f50766b045a0d94"
MPNET = "sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130"
