"""compressed-tensors' `pack-quantized` layout: integers offset to unsigned, low bits first, in int32 words."""

import torch
from torch import Tensor


def pack(values: Tensor, bits: int) -> Tensor:
    """Pack `[N, K]` signed integers into `[N, ceil(K * bits / 32)]` words. The last word is padded with zero bits."""
    unsigned = values.to(torch.int8).contiguous().view(torch.uint8) + (1 << (bits - 1))
    if padding := -values.shape[1] % (32 // bits):
        unsigned = torch.nn.functional.pad(unsigned, (0, padding))
    # Low bits first is the byte order of every machine that torch runs on here.
    if bits == 4:
        pairs = unsigned.flatten().view(torch.int16)
        unsigned = (pairs >> 4).bitwise_or_(pairs).to(torch.uint8)
    return unsigned.flatten().view(torch.int32).reshape(len(values), -1)


def unpack(words: Tensor, bits: int, width: int) -> Tensor:
    unsigned = words.flatten().view(torch.uint8).reshape(len(words), -1)
    if bits == 4:
        unsigned = torch.stack((unsigned & 15, unsigned >> 4), dim=-1).flatten(1)
    return (unsigned[:, :width].to(torch.int16) - (1 << (bits - 1))).to(torch.int8)
