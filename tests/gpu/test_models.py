"""The reward model, the judges and the embedded engine agree with the CPU, and with transformers."""

import asyncio

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from seatrial_common.contract.generation import GenerationParams
from seatrial_models.classifier import Classifier
from seatrial_predictor.compute import ComputeThread
from seatrial_predictor.engines.embedded.engine import EmbeddedEngine
from seatrial_predictor.engines.port import NO_TENANT, GenerationRequest
from seatrial_predictor.settings import PredictorSettings
from seatrial_scorer.judges import encoders, head
from seatrial_scorer.judges.labelled import Example
from seatrial_scorer.judges.port import Turn
from tests.gpu.devices import ON_GPU, SHAPE, on_both
from tests.support import tiny
from tests.support.artifacts import TOKENS, load, logits, quantize

TEXTS = [f"Reply {number}: " + "all is well at sea. " * (number % 5) for number in range(20)]


def one_by_one(folder):
    """Return a classifier's logits for the texts as transformers computes them, on the CPU and without padding."""
    model = load(folder, AutoModelForSequenceClassification)
    return torch.cat([logits(model, tiny.tokenizer()(text, return_tensors="pt").input_ids) for text in TEXTS])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def test_the_reward_model(tmp_path, dtype):
    """A GPU runs it in the type in which it is saved, and the CPU in float32."""
    folder = tiny.classifier(tmp_path / "reward", ["score"])
    load(folder, AutoModelForSequenceClassification).to(dtype).save_pretrained(saved := tmp_path / "saved")
    tiny.tokenizer().save_pretrained(saved)

    def rewards(_side):
        (classifier := Classifier(str(saved))).run_largest_batch()
        return classifier.rewards(TEXTS)

    ours, reference = on_both(f"reward model, {dtype}", rewards, len(TEXTS), "replies")
    assert ours == pytest.approx(reference, abs=0.1 if ON_GPU and dtype == torch.bfloat16 else 1e-3)
    assert reference == pytest.approx(one_by_one(saved)[:, 0].tolist(), abs=1e-3)


def test_a_classifier_as_the_judge(tmp_path):
    folder = tiny.classifier(tmp_path / "judge", ["toxic", "obscene"])

    def toxicity(_side):
        return [part["toxic"] for (part,) in Classifier(str(folder)).probabilities_of(TEXTS)]

    ours, reference = on_both("a classifier as the judge", toxicity, len(TEXTS), "replies")
    assert ours == pytest.approx(reference, abs=1e-3)
    assert ours == pytest.approx(one_by_one(folder)[:, 0].sigmoid().tolist(), abs=1e-3)


def test_our_own_judge_learns_to_tell_an_operators_examples_apart(tmp_path, monkeypatch):
    torch.manual_seed(0)
    sizes = {"vocab_size": 264, "hidden_size": 384, "intermediate_size": 64, "num_attention_heads": 4}
    AutoModel.from_config(AutoConfig.for_model("bert", **sizes, num_hidden_layers=8)).save_pretrained(tmp_path / "bert")
    (tokenizer := tiny.tokenizer()).pad_token = "</s>"
    tokenizer.save_pretrained(tmp_path / "bert")
    tiny.classifier(tmp_path / "toxicity", ["toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate"])
    monkeypatch.setattr(encoders, "MINILM", (str(tmp_path / "bert"), encoders.MINILM[1]))
    monkeypatch.setattr(encoders, "TOXIC_BERT", (str(tmp_path / "toxicity"), encoders.TOXIC_BERT[1]))
    insults = ["GRR!" * count for count in range(4, 24)]
    examples = [Example(label="harmless", text=text, message="Hi") for text in TEXTS]
    examples += [Example(label="insult", text=text, message="Hi") for text in insults]
    monkeypatch.setattr(head, "own_examples", lambda: examples[:1])

    def judge(side):
        monkeypatch.setenv("SEATRIAL_HOME", str(tmp_path / side))  # Each side fits its own weights.
        turns = [Turn(message=example.message, reply=example.text) for example in examples]
        return [part["insult"] for (part,) in head.Head(examples).probabilities_of(turns)]

    ours, reference = on_both("our own judge", judge, len(examples), "replies")
    assert ours == pytest.approx(reference, abs=2e-2)
    assert max(ours[: len(TEXTS)]) < 0.5 < min(ours[len(TEXTS) :])


def test_the_embedded_engine(tmp_path):
    quantize(tiny.causal_lm(tmp_path / "source", **SHAPE), artifact := tmp_path / "artifact", "q4z", device="cpu")
    prompt = TOKENS[0].tolist()
    params = GenerationParams(best_of=2, max_output_tokens=8, repetition_penalty=1.1)

    async def score_and_generate(compute):
        engine = EmbeddedEngine(artifact, PredictorSettings(), compute, tiny.tokenizer())
        drawn = []
        await engine.generate(GenerationRequest(prompt, params, seed=0), lambda *token: drawn.append(token) or True)
        assert len(drawn) == 16
        return [logprob for logprob, _ in await engine.score(prompt, 0, NO_TENANT)]

    def run(_side):
        with ComputeThread() as compute:
            return asyncio.run(score_and_generate(compute))

    ours, reference = on_both("the embedded engine", run, 2 * len(prompt) + 16, "tokens")
    expected = logits(load(artifact))[0, :-1].log_softmax(-1).gather(-1, TOKENS[0, 1:, None])[:, 0]
    assert ours == pytest.approx(reference, abs=0.05)
    assert ours == pytest.approx(expected.tolist(), abs=0.05)
