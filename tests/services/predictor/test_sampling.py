import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

from seatrial_common.contract.generation import GenerationParams
from seatrial_predictor.engines.embedded.sampling import distribution

LOGITS = torch.tensor([[0.5, 0.3, 0.15, 0.05]]).log()
COUNTS = torch.tensor([[2.0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("params", "weights"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"temperature": 0.5}, [0.25, 0.09, 0.0225, 0.0025]),
        ({"top_k": 2}, [0.5, 0.3, 0, 0]),
        ({"top_p": 0.81}, [0.5, 0.3, 0.15, 0]),
        ({"top_p": 1e-9}, [1, 0, 0, 0]),
        ({"min_p": 0.5}, [0.5, 0.3, 0, 0]),
        ({"presence_penalty": 1}, [0.5 / torch.e, 0.3, 0.15, 0.05]),
        ({"frequency_penalty": 1}, [0.5 / torch.e**2, 0.3, 0.15, 0.05]),
    ],
    ids=str,
)
def test_each_parameter_shapes_the_distribution(params, weights):
    tokens, found = distribution(LOGITS, COUNTS, GenerationParams(**params))
    chances = torch.zeros(1, 4).scatter(1, tokens, found / found.sum())
    torch.testing.assert_close(chances[0], torch.tensor(weights) / sum(weights))


def test_the_repetition_penalty_is_transformers_own():
    logits = torch.tensor([[2.0, -1.0, 0.5, 1.5]])
    tokens, found = distribution(logits, COUNTS, GenerationParams(repetition_penalty=1.3), prompt=[1, 1, 3])
    wanted = RepetitionPenaltyLogitsProcessor(1.3)(torch.tensor([[1, 1, 3, 0, 0]]), logits).softmax(-1)
    torch.testing.assert_close(torch.zeros(1, 4).scatter(1, tokens, found), wanted)
