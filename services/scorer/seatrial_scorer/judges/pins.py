"""The models that Seatrial's judges are made of, each with its commit, so that a score means the same next year."""

from seatrial_common.contract.hardware import GUARD_JUDGE

GUARD = GUARD_JUDGE, "fada3b2f655b89601929198343c94cd2f64d93cc"
TOXIC_BERT = "unitary/toxic-bert", "4d6c22e74ba2fdd26bc4f7238f50766b045a0d94"
MINILM = "sentence-transformers/all-MiniLM-L12-v2", "a50ef00143b4d5391434df20ae11632588ac25be"
