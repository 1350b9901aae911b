"""compressed-tensors' `pack-quantized` layout: integers offset to unsigned, low bits first, in int32 words."""

import torch
from torch import Tensor


def pack(values: Tensor, bits: int) -> Tensor:
    """`[N, K]` signed integers to `[N, ceil(K * bits / 32)]` words. The last word is padded with zero bits."""
    unsigned = (values.to(torch.int16) + (1 << (bits - 1))).to(torch.uint8)
    unsigned = torch.nn.functional.pad(unsigned, (0, -values.shape[1] % (32 // bits)))
    if bits == 4:
        unsigned = unsigned[:, 0::2] | (unsigned[:, 1::2] << 4)
    # Low bits first is the byte order of every machine that torch runs on here.
    return unsigned.flatten().view(torch.int32).reshape(len(values), -1)


def unpack(words: Tensor, bits: int, width: int) -> Tensor:
    unsigned = words.flatten().view(torch.uint8).reshape(len(words), -1)
    if bits == 4:
        unsigned = torch.stack((unsigned & 15, unsigned >> 4), dim=-1).flatten(1)
    return (unsigned[:, :width].to(torch.int16) - (1 << (bits - 1))).to(torch.int8)
