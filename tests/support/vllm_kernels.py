"""A stand-in for the way in which vLLM 0.35 picks a GPU kernel for a compressed-tensors layer, with default settings.

Paths are under vllm/model_executor. A function returns the kernel's name, or None if vLLM cannot run the layer.
`group` is one of the `config_groups` in an artifact's config.json.
"""

TAKE_NEGATIVE_SCALES = {"Machete", "Marlin", "Humming"}
"""These multiply 16-bit inputs by signed 16-bit scales. Humming 0.1.20 writes negative scales itself
(`allow_negative_scale` in utils/weight.py), except for block-scaled arithmetic on inputs of at most 8 bits."""

_LEAST_CAPABILITY = 7.5
"""`get_min_capability` of each scheme in layers/quantization/compressed_tensors/schemes that we write."""


def _marlin_and_humming(capability):
    """Their order, after layers/quantization/utils/humming/priority.py."""
    return ["Humming", "Marlin"] if capability == 9.0 else ["Marlin", "Humming"]


def _first(order, able):
    return next((name for name in order if able[name]), None)


def dense_kernel(group, shape, capability):
    """Follows `_get_scheme_from_parts` in compressed_tensors.py, and the lists in kernels/linear/__init__.py."""
    weights, (rows, width) = group["weights"], shape
    if capability < _LEAST_CAPABILITY:
        return None
    match group["format"]:
        case "pack-quantized":  # kernels/linear/mixed_precision
            size = weights["group_size"]
            able = {
                "Machete": capability == 9.0 and size in (None, 64, 128) and width % 64 == 0 and rows % 128 == 0,
                "Marlin": size in (None, 32, 64, 128) and (weights["symmetric"] or weights["num_bits"] == 4),
                "Humming": True,
            }
            return _first(["Machete", *_marlin_and_humming(capability)], able)
        case "nvfp4-pack-quantized" if group["input_activations"] is None:  # `init_nvfp4_linear_kernel`
            return "FlashInfer" if capability in (10.0, 10.3) else _marlin_and_humming(capability)[0]
        case "int-quantized":  # CUTLASS is always picked, and its scaled_mm_helper.hpp refuses int8 from 10.0 on.
            return "CUTLASS" if capability < 10 and group["input_activations"]["strategy"] == "token" else None
        case "float-quantized" if capability < 8.9:  # The weights are expanded, and the inputs stay as they are.
            return "Humming"
        case "float-quantized" if weights["strategy"] == "channel":
            return "CUTLASS"
        case "float-quantized" if weights["block_structure"] == [128, 128]:
            able = {"DeepGEMM": capability >= 9 and rows % 64 == 0, "CUTLASS": capability >= 9, "Marlin": True}
            return _first(able, able)
    return None


def expert_kernel(group, hidden, width, capability):
    """Follows layers/fused_moe/oracle, for experts that have this `width` on each GPU."""
    weights, inputs = group["weights"], group["input_activations"]
    if capability < _LEAST_CAPABILITY:
        return None
    match group["format"]:
        case "pack-quantized" if inputs is None and width % (weights["group_size"] or 1) == 0:
            able = {"Marlin": hidden % 128 == 0 and weights["group_size"] in (None, 32, 64, 128), "Humming": True}
            kernel = _first(_marlin_and_humming(capability), able)
            # `CompressedTensorsWNA16MoEMethod` asserts a group strategy for every backend but Marlin.
            return kernel if kernel == "Marlin" or weights["strategy"] == "group" else None
        case "float-quantized" if (weights["strategy"], inputs["strategy"]) == ("channel", "token"):
            # Marlin's experts take no quantized inputs. Humming's fall back to a type that the GPU has.
            return "CUTLASS or Triton" if capability >= 8.9 else "Humming"
    return None
