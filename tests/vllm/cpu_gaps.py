"""Stands in for the kernels that vLLM's CPU build lacks, so that its loaders, which are the GPU build's, still run.

It follows model_executor/kernels/linear and model_executor/model_loader/default_loader.py of vLLM 0.32.
"""

import torch
from vllm import _custom_ops as ops
from vllm.model_executor.kernels import linear
from vllm.model_executor.kernels.linear.mixed_precision.MPLinearKernel import MPLinearKernel
from vllm.model_executor.kernels.linear.scaled_mm.cpu import CPUInt8ScaledMMLinearKernel
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe import (
    compressed_tensors_moe_wna16 as experts,
)
from vllm.model_executor.layers.quantization.compressed_tensors.schemes import compressed_tensors_w4a4_nvfp4 as nvfp4
from vllm.model_executor.layers.quantization.compressed_tensors.schemes import compressed_tensors_w8a8_fp8 as fp8
from vllm.model_executor.layers.quantization.utils.nvfp4_emulation_utils import dequantize_to_dtype
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.platforms import PlatformEnum
from vllm.scalar_type import scalar_types


class Int8Kernel(MPLinearKernel):
    """Multiplies by what vLLM has loaded."""

    @classmethod
    def get_min_capability(cls):
        return -1

    @classmethod
    def can_implement(cls, config):
        return config.weight_type == scalar_types.uint8b128 and config.group_size == -1, "only int8 by channel"

    def process_weights_after_loading(self, layer):
        packed, scale, _ = self._get_weight_params(layer)
        self._weight = ((packed.data.view(torch.uint8).float() - 128) * scale.data).to(self.config.act_type)

    def apply_weights(self, layer, x, bias=None):
        return torch.nn.functional.linear(x, self._weight, bias)


linear._POSSIBLE_KERNELS[PlatformEnum.CPU].append(Int8Kernel)


class Unsaturated(CPUInt8ScaledMMLinearKernel):
    """For W8A8. Without VNNI, oneDNN's sums of two products saturate at 16 bits, which puts a layer off by a tenth."""

    def process_weights_after_loading(self, layer):
        self._weight = layer.weight.data.float() * layer.weight_scale.data

    def apply_weights(self, layer, x, bias=None):
        steps, scales, _ = ops.onednn_scaled_int8_quant(x.flatten(0, -2).contiguous())
        product = ((steps * scales) @ self._weight.T).unflatten(0, x.shape[:-1])
        return (product if bias is None else product + bias).to(x.dtype)


if not any(map(torch.cpu.get_capabilities().get, ("avx_vnni", "avx512_vnni"))):
    linear._POSSIBLE_INT8_KERNELS[PlatformEnum.CPU].insert(0, Unsaturated)


class Expanding:
    """For NVFP4, and for FP8 in blocks."""

    def input_quant_key(self):
        return None

    def process_weights_after_loading(self, layer):
        values, scales = layer.weight.data, layer.weight_scale.data
        if values.dtype == torch.uint8:
            self._weight = dequantize_to_dtype(values, scales, layer.weight_global_scale, torch.float32, swizzle=False)
        else:
            self._weight = values.float() * scales.kron(torch.ones(layer.weight_block_size))[: len(values)]

    def apply_weights(self, layer, x, bias=None):
        return torch.nn.functional.linear(x, self._weight.to(x.dtype), bias)


def _fp8_kernel(**asked):
    in_blocks = asked["weight_quant_key"].scale.group_shape == (128, 128)
    return Expanding() if in_blocks else linear.init_fp8_linear_kernel(**asked)


if not torch.cuda.is_available():
    nvfp4.init_nvfp4_linear_kernel = lambda **_: Expanding()
    fp8.init_fp8_linear_kernel = _fp8_kernel


class LoadedError(BaseException):
    pass


def stop_once_loaded():
    """Quantized experts are laid out as for Marlin. Every parameter must come from the artifact, and nothing runs."""

    def load_weights(self, model, config):
        self.track_weights_loading(model, model.load_weights(self.get_all_weights(config, model)), quantized=True)
        raise LoadedError

    experts.select_wna16_moe_backend = lambda **_: (experts.WNA16MoEBackend.MARLIN, None)
    experts.check_moe_marlin_supports_config = lambda *_, **__: True
    DefaultModelLoader.load_weights = load_weights
