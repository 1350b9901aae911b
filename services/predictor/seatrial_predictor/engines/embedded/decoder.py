"""The forward pass of Llama, Mistral and Qwen on packed weights, with all requests' tokens in one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad, rms_norm, silu
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from seatrial_common.contract.predict import PACKED_FAMILIES
from seatrial_models.tensors import Tensors
from seatrial_predictor.engines.embedded.attention import KVCache, attention_for, slots_for
from seatrial_predictor.engines.embedded.head import Head
from seatrial_predictor.engines.embedded.linear import Linear, linear_on
from seatrial_predictor.engines.embedded.lora import Adapters, Batch, Layer, Lora
from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.embedded.panels import Operands
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.embedded.weights import Weight
from seatrial_predictor.engines.port import GenerationRequest, Tenant


def is_supported(config: Any) -> bool:
    """Return whether `Decoder` can run this architecture.

    It cannot run rotary embeddings that change with the text's length, since they would outdate cached keys.
    """
    return (
        config.model_type in PACKED_FAMILIES
        and config.hidden_act == "silu"
        and config.rope_parameters.get("rope_type") in ("default", "linear", "llama3", "yarn")
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
    )


@dataclass(frozen=True)
class _Projection:
    """One or more stacked linear layers, with their bias and their index among an adapter's projections."""

    linear: Linear
    bias: Tensor | None
    number: int

    def __call__(self, operands: Operands, adapters: Batch | None) -> Tensor:
        self.linear.multiply(operands)
        if self.bias is not None:
            operands.outputs.add_(self.bias)
        if adapters:
            adapters.add(self.number, operands.inputs, operands.outputs)
        return operands.outputs


@dataclass(frozen=True)
class _Block:
    norms: tuple[Tensor, Tensor]
    qkv: _Projection
    qk_norm: Tensor | None
    out: _Projection
    gate_up: _Projection
    down: _Projection
    window: int | None


class _Residual:
    """The hidden states. One more column holds the norm's epsilon, so that an RMS norm is three operations."""

    def __init__(self, hidden: Tensor, eps: float) -> None:
        self._whole = pad(hidden, (0, 1), value=(hidden.shape[1] * eps) ** 0.5)
        self.hidden = self._whole[:, :-1]
        self._lengths = hidden.new_empty(len(hidden), 1)

    def norm(self, weight: Tensor, out: Tensor) -> Tensor:
        """Write the RMS norm of the hidden states to `out`. `weight` must be premultiplied by the root of the width."""
        vector_norm(self._whole, 2, 1, True, out=self._lengths)
        return torch.div(self.hidden, self._lengths, out=out).mul_(weight)


class Decoder:
    """A `Model` that keeps its weights quantized and reuses the keys and values of recent prompts."""

    def __init__(
        self, config: Any, tensors: Tensors, device: torch.device, prefixes: PrefixCache, adapter_memory: int = 0
    ) -> None:
        self.device = device
        self._prefixes = prefixes
        self._layers: list[list[Layer]] = []
        """The layers that each projection stacks, by the projection's number."""
        self._eps = config.rms_norm_eps
        self._heads = config.num_attention_heads
        self._kv_heads = config.num_key_value_heads
        self._size = getattr(config, "head_dim", None) or config.hidden_size // self._heads
        self._root = config.hidden_size**0.5
        self._blocks = [self._block(config, tensors, index) for index in range(config.num_hidden_layers)]
        self.token_bytes: int = 4 * len(self._blocks) * 2 * self._kv_heads * self._size
        adaptable = list(self._layers)
        self._adapters = Adapters(adapter_memory, lambda factors: Lora(factors, adaptable, device))
        self._norm = self._vector(tensors["model.norm.weight"]) * self._root
        self._embedding = self._projection(tensors, ["model.embed_tokens"]).linear
        is_tied = config.tie_word_embeddings and "lm_head.weight" not in tensors
        self._head = Head(self._embedding if is_tied else self._projection(tensors, ["lm_head"]).linear)
        rope = config.rope_parameters
        frequencies = rope["rope_theta"] ** -(torch.arange(0, self._size, 2) / self._size)
        self._gain = 1.0
        if rope["rope_type"] != "default":
            frequencies, self._gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
        self._frequencies = frequencies.to(device)

    def bytes_for(self, request: GenerationRequest, generated: int) -> int:
        return self.token_bytes * slots_for(request, generated)

    def admit(self, tenant: Tenant) -> Lora | None:
        return self._adapters.get(tenant.adapter) if tenant.adapter else None

    def release(self, tenant: Tenant) -> None:
        self._prefixes.forget(tenant.name)
        if tenant.adapter:
            self._adapters.drop(tenant.adapter)

    def open(self, request: GenerationRequest, scoring: bool = False) -> tuple[KVCache, int]:
        slots = slots_for(request, 0)
        cache = torch.empty(len(self._blocks), 2, self._kv_heads, slots, self._size, device=self.device)
        # How a prompt is split changes the last bits of its keys, and a seed must give the same reply again.
        afresh = scoring or request.no_cache or request.seed is not None
        known = 0 if afresh else self._prefixes.restore(request.prompt[:-1], cache, request.tenant.name)
        positions = torch.arange(slots, dtype=torch.int32, device=self.device)
        candidate_ids = torch.full([slots], PROMPT, dtype=torch.int32, device=self.device)
        return KVCache(request, cache, positions, candidate_ids, known, self.admit(request.tenant)), known

    def step(self, feeds: Sequence[Feed[KVCache]]) -> Sequence[Tensor]:
        tokens = torch.tensor([token for feed in feeds for token in feed.tokens], device=self.device)
        hidden = self._through_blocks(self._embedding.rows(tokens), feeds)
        parts = hidden.split([len(feed.tokens) for feed in feeds])
        wanted = [part[len(part) - feed.wanted :] for part, feed in zip(parts, feeds, strict=True)]
        if not any(feed.wanted for feed in feeds):
            return wanted
        last = torch.cat(wanted)
        bests = [feed.best or 0 for feed in feeds if feed.wanted]
        logits = self._head(_Residual(last, self._eps).norm(self._norm, out=last), max(bests) if all(bests) else None)
        return torch.split(logits, [feed.wanted for feed in feeds])

    def _through_blocks(self, embedded: Tensor, feeds: Sequence[Feed[KVCache]]) -> Tensor:
        """Run the embedded tokens through every block, and cache each prompt that is now complete.

        In a small model each call into torch costs as much as its work, so all blocks share buffers and views.
        """
        first = self._blocks[0]
        requests = [feed.state.request for feed in feeds]
        repeatable = any(request.seed is not None or request.exact_logprobs for request in requests)
        qkv, out, gate_up, down = (
            Operands(len(embedded), each.linear.shape, self.device, repeatable)
            for each in (first.qkv, first.out, first.gate_up, first.down)
        )
        heads = qkv.outputs.unflatten(1, (-1, self._size))
        qk = heads[:, : -self._kv_heads]
        pairs = qk.view(torch.complex64)
        gate, up = gate_up.outputs.chunk(2, dim=1)
        sizes = [len(feed.tokens) for feed in feeds]
        windows = {block.window for block in self._blocks}
        shares = zip(feeds, heads.split(sizes), out.inputs.split(sizes), strict=True)
        attentions = [attention_for(*share, windows) for share in shares]
        angles = torch.cat([each.positions for each in attentions])[:, None, None] * self._frequencies
        rotation = torch.polar(torch.full_like(angles, self._gain), angles)
        loras = [feed.state.lora for feed in feeds]
        adapters = Batch(loras, sizes) if any(loras) else None
        residual = _Residual(embedded, self._eps)
        for layer, block in enumerate(self._blocks):
            residual.norm(block.norms[0], out=qkv.inputs)
            block.qkv(qkv, adapters)
            if block.qk_norm is not None:
                torch.mul(rms_norm(qk, [self._size], eps=self._eps), block.qk_norm, out=qk)
            pairs.mul_(rotation)
            for attention in attentions:
                attention.store(layer)
            if block is self._blocks[-1] and not any(feed.wanted for feed in feeds):
                break  # Only logits depend on the rest.
            for attention in attentions:
                attention.attend(layer, block.window)
            residual.hidden.add_(block.out(out, adapters))
            residual.norm(block.norms[1], out=gate_up.inputs)
            block.gate_up(gate_up, adapters)
            torch.mul(silu(gate, inplace=True), up, out=down.inputs)
            residual.hidden.add_(block.down(down, adapters))
        for feed, request, attention in zip(feeds, requests, attentions, strict=True):
            if feed.state.length == len(request.prompt) and not request.no_cache:
                self._prefixes.keep(request.prompt, attention.cache, request.tenant.name)
        return residual.hidden

    def _block(self, config: Any, tensors: Tensors, index: int) -> _Block:
        block = f"model.layers.{index}"
        rotated = self._heads + self._kv_heads
        # transformers rotates a head's first half with its second. Side by side, each pair is one complex number.
        permutation = torch.arange((rotated + self._kv_heads) * self._size).view(-1, self._size)
        paired = permutation[0].view(2, -1).T.flatten()
        permutation[:rotated] = permutation[:rotated, paired]
        qk_norm = None
        if config.model_type == "qwen3":
            q, k = (tensors[f"{block}.self_attn.{name}_norm.weight"][paired] for name in "qk")
            qk_norm = self._vector(torch.stack([q] * self._heads + [k] * self._kv_heads))
        slides = config.model_type == "mistral" or (
            config.model_type != "llama" and config.layer_types[index] == "sliding_attention"
        )
        first, second = (tensors[f"{block}.{name}_layernorm.weight"] for name in ("input", "post_attention"))
        return _Block(
            norms=(self._vector(first) * self._root, self._vector(second) * self._root),
            qkv=self._projection(tensors, [f"{block}.self_attn.{name}_proj" for name in "qkv"], permutation.flatten()),
            qk_norm=qk_norm,
            out=self._projection(tensors, [f"{block}.self_attn.o_proj"]),
            gate_up=self._projection(tensors, [f"{block}.mlp.gate_proj", f"{block}.mlp.up_proj"]),
            down=self._projection(tensors, [f"{block}.mlp.down_proj"]),
            window=config.sliding_window if slides else None,
        )

    def _projection(self, tensors: Tensors, layers: list[str], permutation: Tensor | None = None) -> _Projection:
        """Load layers that share an input as one projection, optionally permuting its outputs."""
        weights = [Weight.of(*tensors.layer(layer)) for layer in layers]
        weight = Weight.stacked(weights) if len(weights) > 1 else weights[0]
        bias = None
        if f"{layers[0]}.bias" in tensors:
            bias = self._vector(torch.cat([tensors[f"{layer}.bias"] for layer in layers]))
        if permutation is not None:
            weight = weight[permutation]
            bias = None if bias is None else bias[permutation]
        self._layers.append([])
        offset = 0
        for name, each in zip(layers, weights, strict=True):
            height = len(each.words)
            layer_permutation = None if permutation is None else permutation[offset : offset + height] - offset
            self._layers[-1].append(Layer(name, (height, each.width), offset, layer_permutation))
            offset += height
        return _Projection(linear_on(self.device, weight), bias, len(self._layers) - 1)

    def _vector(self, stored: Tensor) -> Tensor:
        return stored.to(self.device, torch.float32, copy=True)
