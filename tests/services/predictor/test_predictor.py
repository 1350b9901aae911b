import aiohttp
import pytest
import torch
from transformers import AutoModelForCausalLM

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.predict import PredictorConfig, PredictRequest
from seatrial_common.errors import PlatformError
from seatrial_common.health import listening
from seatrial_models.classifier import Classifier
from seatrial_predictor.artifact import fetch_artifact
from seatrial_predictor.engine import Engine
from seatrial_predictor.predictor import Predictor
from seatrial_predictor.routes import Routes
from seatrial_predictor.vocabulary import Vocabulary
from seatrial_quantizer.job import fulfil
from seatrial_quantizer.order import Order

PROMPT = list(range(40, 60))


@pytest.fixture(scope="module")
def vocabulary(models):
    return Vocabulary(models / "tiny")


@pytest.fixture(scope="module")
def engine(models, vocabulary):
    return Engine(models / "tiny", vocabulary)


@pytest.fixture(scope="module")
def reference(models):
    return AutoModelForCausalLM.from_pretrained(models / "tiny", dtype=torch.float32)


def test_at_temperature_zero_it_writes_what_transformers_writes(engine, reference):
    (candidate,) = engine.generate(PROMPT, GenerationParams(temperature=0, max_output_tokens=24, stopping_words=[]))
    expected = reference.generate(torch.tensor([PROMPT]), max_new_tokens=24, do_sample=False)
    assert PROMPT + candidate.tokens == expected[0].tolist()


@torch.no_grad()
def test_candidates_that_stop_early_leave_the_others_intact(engine, reference):
    candidates = engine.generate(PROMPT, GenerationParams(stopping_words=list("aeiouAEIOU"), top_k=200), seed=1)
    assert len({len(candidate.tokens) for candidate in candidates}) > 2
    for candidate in candidates:
        chances = reference(torch.tensor([PROMPT + candidate.tokens])).logits[0, len(PROMPT) - 1 : -1].log_softmax(-1)
        expected = chances.gather(1, torch.tensor(candidate.tokens)[:, None]).sum()
        assert candidate.log_probability == pytest.approx(float(expected), abs=1e-3)
        assert not set(candidate.text) & set("aeiouAEIOU\ufffd")


@pytest.mark.parametrize("rewarded", [False, True])
def test_the_best_of_the_candidates_is_the_reply(models, engine, vocabulary, rewarded):
    reward = str(models / "reward") if rewarded else None
    response = Predictor(models / "tiny", PredictorConfig(artifact="", reward_repo=reward)).predict(
        PredictRequest(chat_history=[], seed=3)
    )
    candidates = engine.generate(vocabulary.encode(response.model_input), GenerationParams(), seed=3)
    scores = [candidate.mean_log_probability for candidate in candidates]
    if rewarded:
        scores = Classifier(reward).rewards([response.model_input + candidate.text for candidate in candidates])
    assert len(set(scores)) == 8
    assert response.predictions == [candidates[scores.index(max(scores))].text.strip()]


def test_an_artifact_that_differs_from_its_manifest_is_not_served(models, store, tmp_path):
    order = Order(source=str(models / "tiny"), destination=store.uri("a"), profile="s0")
    prefix = fulfil(order, lambda *_: None).artifact_uri
    assert (fetch_artifact(prefix, tmp_path, lambda *_: None) / "config.json").exists()
    shard = prefix + "model-00001-of-00001.safetensors"
    store.put(shard, store.get(shard)[:-4] + b"junk")
    with pytest.raises(PlatformError, match=r"model-00001.* does not match the manifest"):
        fetch_artifact(prefix, tmp_path, lambda *_: None)


@pytest.fixture
async def http(models):
    routes = Routes("model_v1")
    routes.predictor = Predictor(models / "tiny", PredictorConfig(artifact="", generation_params={"best_of": 3}))
    async with listening(routes.app(), "127.0.0.1", 0) as port, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as to:
        yield to


async def test_a_request_overrides_only_the_parameters_that_it_names(http):
    params = {"max_input_tokens": 100, "max_output_tokens": 5}
    body = {"chat_history": [{"sender": "user", "message": "x" * 500}], "generation_params": params, "ignore_eos": True}
    answer = await (await http.post("/predict", json=body)).json()
    assert answer["usage"] == {"prompt_tokens": 100, "completion_tokens": 15, "total_tokens": 115}
    assert 'seatrial_predict_requests_total{status="200"}' in await (await http.get("/metrics")).text()


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"{", 400, "not JSON"),
        (b'{"chat_history": [{"sender": "a"}]}', 400, "chat_history.0.message: required"),
        (b'{"chat_history": [], "generation_params": {"top_k": 0}}', 400, "generation_params.top_k"),
        (b'{"chat_history": [], "submission_id": "other_v1"}', 404, "serves model_v1"),
        (b" " * (2**20 + 1), 413, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_bad_request_is_refused_with_its_cause(http, body, status, named):
    answer = await http.post("/predict", data=body)
    assert answer.status == status
    assert named in (await answer.json())["error"]["message"]
