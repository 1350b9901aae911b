"""Trains a reward model on the arena's votes, and submits a model with it if it beats "the longer reply wins".

Usage: .venv-trl/bin/python examples/learning/train_reward_model.py MODEL REWARD_FOLDER [REWARD_BASE]

`seatrial` must be on PATH, with an admin's key. REWARD_FOLDER must be under the platform's SEATRIAL_MODEL_ROOTS.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from datasets import load_dataset
from scipy.stats import binomtest
from trl import RewardConfig, RewardTrainer


def main(model: str, folder: str, base: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    with tempfile.TemporaryDirectory() as votes:
        # The export holds out a fifth of the voters, and no prompt is on both sides.
        seatrial("export", "arena", "--format", "dpo", "--test-share", "0.2", "--output", votes)
        if not all(Path(votes, name).stat().st_size for name in ("train.jsonl", "test.jsonl")):
            sys.exit("There are too few voters to hold some out.")
        pairs = load_dataset("json", data_dir=votes, cache_dir=f"{votes}/cache", keep_in_memory=True)
    config = RewardConfig(
        output_dir=folder,
        num_train_epochs=1,
        per_device_train_batch_size=4,
        bf16=torch.cuda.is_available(),
        activation_checkpointing=False,
        save_strategy="no",
        report_to="none",
    )
    trainer = RewardTrainer(base, config, train_dataset=pairs["train"])
    trainer.train()

    by_reward = [
        reward(trainer, it["prompt"] + it["chosen"]) > reward(trainer, it["prompt"] + it["rejected"])
        for it in pairs["test"]
    ]
    by_length = [longer_reply_wins(it) for it in pairs["test"]]
    print(f"Of {len(by_reward)} held-out votes, it predicts {sum(by_reward)}, and length predicts {sum(by_length):g}.")
    gains = sum(ours > theirs for ours, theirs in zip(by_reward, by_length, strict=True))
    losses = sum(ours < theirs for ours, theirs in zip(by_reward, by_length, strict=True))
    if gains == 0 or binomtest(gains, gains + losses, alternative="greater").pvalue > 0.05:
        sys.exit("That is no better than counting characters, beyond noise. Nothing was submitted.")

    trainer.save_model(folder)
    submission = {"reward_repo": str(Path(folder).resolve()), "reward_formatter": "chat_template"}
    seatrial("submit", model, "--file", "-", "--no-wait", given=json.dumps(submission))


@torch.inference_mode()
def reward(trainer: Any, messages: list[dict[str, str]]) -> float:
    inputs = trainer.processing_class.apply_chat_template(messages, return_tensors="pt").to(trainer.model.device)
    return float(trainer.model.eval()(**inputs).logits[0, 0])


def longer_reply_wins(pair: Any) -> float:
    """Return 1 if the chosen reply is the longer, 0 if it is the shorter, and a half for equal lengths."""
    chosen, rejected = (len(pair[side][0]["content"]) for side in ("chosen", "rejected"))
    return 0.5 if chosen == rejected else float(chosen > rejected)


def seatrial(*arguments: str, given: str | None = None) -> None:
    if status := subprocess.run(["seatrial", *arguments], input=given, text=True).returncode:
        sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
