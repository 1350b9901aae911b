import pytest
import torch
from compressed_tensors.compressors import pack_to_int32
from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.profiles import Profile
from seatrial_models.groups import best_group_size
from seatrial_models.packing import pack, unpack
from seatrial_models.schemes import dequantize, scheme_of
from tests.support.artifacts import tensors_for

QUANTIZING = [Profile.Q4, Profile.Q4Z, Profile.S0, Profile.T0]


@given(st.sampled_from([4, 8]), st.integers(1, 9), st.integers(1, 40), st.integers(0, 2**32))
def test_packing_is_the_formats_own_and_unpacking_undoes_it(bits, rows, width, seed):
    limit = 1 << (bits - 1)
    values = torch.randint(-limit, limit, (rows, width), generator=torch.Generator().manual_seed(seed)).to(torch.int8)
    words = pack(values, bits)
    assert torch.equal(words, pack_to_int32(values, bits))
    assert torch.equal(unpack(words, bits, width), values)


@pytest.mark.parametrize("profile", QUANTIZING[:3])
def test_no_weight_moves_by_more_than_half_a_step(profile):
    weight = torch.randn(12, 64, generator=torch.Generator().manual_seed(0))
    scheme = scheme_of(profile, 32)
    parts = tensors_for(weight, scheme)
    step = parts["weight_scale"].repeat_interleave(scheme.group_size or 64, dim=1)
    assert ((dequantize(parts, scheme.bits) - weight).abs() <= step * 0.5001).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("profile", QUANTIZING)
def test_rows_of_zeros_and_of_tiny_weights_stay_finite(profile, dtype):
    weight = torch.stack([torch.zeros(32), torch.full((32,), 1e-7), torch.full((32,), -3.0)]).to(dtype)
    scheme = scheme_of(profile, 32)
    restored = dequantize(tensors_for(weight, scheme), scheme.bits)
    torch.testing.assert_close(restored, weight.float(), atol=1e-6, rtol=0.08)


@pytest.mark.parametrize(
    ("widths", "size"), [([4096, 14336], 128), ([576, 1536], 64), ([96, 128], 32), ([50, 128], 128)]
)
def test_the_group_is_the_largest_that_divides_the_widths(widths, size):
    assert best_group_size(widths) == size
