import pytest
import torch

from seatrial_common.contract.generation import GenerationParams
from seatrial_predictor.engines.embedded import head
from seatrial_predictor.engines.embedded.head import Head
from seatrial_predictor.engines.embedded.linear import CompiledLinear
from seatrial_predictor.engines.embedded.sampling import Sampler
from seatrial_predictor.engines.embedded.weights import Weight
from seatrial_predictor.engines.port import GenerationRequest

pytestmark = pytest.mark.usefixtures("several_threads")


@pytest.fixture
def layer(monkeypatch):
    monkeypatch.setattr(head, "_STEPS_BEFORE_COPY", 0)
    torch.manual_seed(0)
    weight = torch.randn(32768, 64) * torch.rand(32768, 1)
    weight[::997] = 2 * weight[0].sign() + 0.02 * torch.randn(33, 64)  # These are closer than 8 bits can tell.
    return CompiledLinear(Weight.of({"weight": weight.bfloat16()}, 0))


@pytest.mark.parametrize("best", [1, 40])
def test_screening_finds_the_best_logits_to_the_last_bit(layer, best):
    screening = Head(layer)
    for hidden in torch.randn(50, 2, 64):
        screened, exact = screening(hidden, best), layer(hidden)
        assert not torch.equal(screened, exact)
        assert torch.equal(screened.topk(best).values, exact.topk(best).values)
        assert torch.equal(exact.gather(1, screened.topk(best).indices), exact.topk(best).values)
        torch.testing.assert_close(screened.logsumexp(1), exact.logsumexp(1), atol=0.01, rtol=0)


@pytest.mark.parametrize(("rows", "best"), [(1, None), (1, 1000), (8, 1)])
def test_the_whole_layer_is_used_where_screening_would_be_wrong_or_slow(layer, rows, best):
    hidden = torch.randn(rows, 64)
    assert torch.equal(Head(layer)(hidden, best), layer(hidden))


@pytest.mark.parametrize(
    ("params", "options", "best"),
    [
        ({"top_p": 0.5, "min_p": 0.1}, {}, 40),
        ({"temperature": 0}, {}, 1),
        ({"presence_penalty": 1}, {}, None),
        ({"frequency_penalty": -1}, {}, None),
        ({"repetition_penalty": 1.1}, {}, None),
        ({}, {"logit_bias": {5: 1.0}}, None),
        ({}, {"alternatives": 1}, None),
        ({}, {"exact_logprobs": True}, None),
        ({}, {"seed": 0}, None),
        ({}, {"grammar": object()}, None),
    ],
)
def test_a_request_is_screened_only_if_the_best_logits_decide_its_answer(params, options, best):
    request = GenerationRequest([1], GenerationParams(**params), **options)
    assert Sampler(request, torch.device("cpu"), request.grammar).best == best
