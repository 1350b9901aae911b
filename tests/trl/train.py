"""Runs one of TRL's trainers for a few steps on an export, as it is. This runs in TRL's own environment."""

import json
import sys

import trl
from datasets import load_dataset

kind, model, export = sys.argv[1:]
rows = load_dataset("json", data_dir=export, cache_dir=f"{export}-cache")
settings = {"max_steps": 3, "per_device_train_batch_size": 2, "bf16": False, "save_strategy": "no", "report_to": "none"}
config = getattr(trl, f"{kind}Config")(output_dir=f"{export}-out", **settings)
trainer = getattr(trl, f"{kind}Trainer")(model, args=config, train_dataset=rows["train"], eval_dataset=rows["test"])
loss = trainer.train().training_loss
ids = [value for row in trainer.train_dataset for name, value in row.items() if name.endswith("ids")]
found = {"loss": loss, "eval_loss": trainer.evaluate()["eval_loss"], "rows": len(trainer.train_dataset)}
print(json.dumps(found | {"text": "".join(trainer.processing_class.batch_decode(ids))}))
