"""Trains a LoRA adapter with TRL on what `seatrial export --format sft` wrote.

Usage: .venv-trl/bin/python examples/learning/train_adapter.py BASE_MODEL EXPORT_FOLDER ADAPTER_FOLDER
"""

import sys

import torch
from datasets import load_dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer


def main(base: str, export: str, adapter: str) -> None:
    rows = load_dataset("json", data_files=f"{export}/train.jsonl", split="train")
    # With the last message set apart, the loss counts only the reply.
    rows = rows.map(
        lambda row: {"prompt": row["messages"][:-1], "completion": row["messages"][-1:]}, remove_columns="messages"
    )
    config = SFTConfig(
        output_dir=adapter,
        num_train_epochs=2,
        per_device_train_batch_size=4,
        learning_rate=1e-3,
        warmup_steps=10,
        bf16=torch.cuda.is_available(),
        activation_checkpointing=False,
        logging_steps=20,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    lora = LoraConfig(r=16, lora_alpha=32, target_modules=["q_proj", "v_proj", "o_proj"], task_type="CAUSAL_LM")
    trainer = SFTTrainer(base, config, train_dataset=rows, peft_config=lora)
    trainer.train()
    trainer.save_model(adapter)


if __name__ == "__main__":
    main(*sys.argv[1:])
