"""A gate that lets only permissively licensed models through. Try it: seatrial up --stage examples/licence_gate.py"""

import asyncio
from pathlib import Path

from huggingface_hub import ModelCard, errors, hf_hub_download

import seatrial

ALLOWED = ("apache-2.0", "mit")


@seatrial.stage("licence", after="quantize", gate=True)
async def licence(run: seatrial.Run) -> dict[str, str]:
    if run.submission.provider:  # A hosted model has no weights, and the operator has agreed to its provider's terms.
        return {"licence": "hosted"}
    repo = run.submission.model_repo
    found = await asyncio.to_thread(licence_of, repo, (await run.result("quantize"))["commit"])
    if found not in ALLOWED:
        message = f"{repo} has the licence {found}, and only {' and '.join(ALLOWED)} may be served."
        raise seatrial.SubmissionError("licence_not_allowed", message, "Submit a model with one of those.")
    return {"licence": found}


def licence_of(repo: str, commit: str | None) -> str:
    try:
        card = Path(hf_hub_download(repo, "README.md", revision=commit) if commit else f"{repo}/README.md")
        return str(ModelCard(card.read_text("utf-8-sig"), ignore_metadata_errors=True).data.get("license") or "unknown")
    except (errors.RemoteEntryNotFoundError, FileNotFoundError):
        return "unknown"
