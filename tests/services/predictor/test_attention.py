import pytest
import torch

from seatrial_common.contract.generation import GenerationParams
from seatrial_predictor.engines.embedded.attention import CompiledAttention, KVCache, TorchAttention
from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.port import GenerationRequest

pytestmark = pytest.mark.usefixtures("several_threads")


@pytest.mark.parametrize(("kv_heads", "group", "size"), [(3, 3, 64), (2, 1, 8)])
@pytest.mark.parametrize("window", [None, 1, 40])
@pytest.mark.parametrize("sharpness", [1, 30])
def test_the_kernel_attends_as_torch_does(kv_heads, group, size, window, sharpness):
    torch.manual_seed(0)
    cache = torch.full((2, 2, kv_heads, 120, size), torch.nan)  # Slots that are not in use must not be read.
    slots = torch.arange(120, dtype=torch.int32)
    state = KVCache(GenerationRequest([0] * 75, GenerationParams()), cache, slots, torch.full_like(slots, PROMPT), 0)
    prompt = [([PROMPT] * count, position) for position, count in ((0, 1), (1, 32), (33, 31), (64, 11))]
    for candidate_ids, position in [*prompt, ([*range(16)], 75), ([0, 3, 9], 76), ([3], 77)]:
        count = len(candidate_ids)
        state.add(Feed(state, [0] * count, candidate_ids, position, 0))
        qkv = torch.randn(count, kv_heads * (group + 2) + 1, size)[:, :-1]
        qkv[:, : kv_heads * group] *= sharpness
        ours, theirs = torch.zeros(2, count, kv_heads * group * size + 5)[..., :-5]
        for attention in (CompiledAttention(state, qkv, ours), TorchAttention(state, qkv, theirs, [window])):
            attention.store(1)
            attention.attend(1, window)
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)
