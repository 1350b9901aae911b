"""Llama, Mistral and Qwen, with the tokens of all requests in one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad, rms_norm, scaled_dot_product_attention, silu
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from seatrial_common.contract.predict import PACKED_FAMILIES
from seatrial_models.tensors import Tensors
from seatrial_predictor.engines.embedded.linear import Linear, linear_on
from seatrial_predictor.engines.embedded.lora import Adapters, Batch, Layer, Lora
from seatrial_predictor.engines.embedded.model import PROMPT, Feed, reserved
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.embedded.weights import Weight
from seatrial_predictor.engines.port import GenerationRequest, Tenant


def is_supported(config: Any) -> bool:
    """Not rotations that change with the length of the text, since they would outdate cached keys."""
    return (
        config.model_type in PACKED_FAMILIES
        and config.hidden_act == "silu"
        and config.rope_parameters.get("rope_type") in ("default", "linear", "llama3", "yarn")
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
    )


@dataclass
class KVCache:
    """A request's keys and values: the prompt's once, and after them the candidates' as they came."""

    order: GenerationRequest
    cache: Tensor
    """`[layers, 2, heads, slots, head size]`"""
    positions: Tensor
    owners: Tensor
    length: int
    lora: Lora | None = None

    def add(self, feed: Feed["KVCache"]) -> tuple[Tensor, Tensor]:
        """How far back each slot lies from each new token, and whether it is in that token's own past."""
        new = slice(self.length, self.length + len(feed.tokens))
        if new.stop > len(self.owners):
            self._grow(_slots(self.order, feed.position - len(self.order.prompt)) - len(self.owners))
        self.length = new.stop
        if feed.owners[0] != PROMPT:
            self.positions[new] = feed.position
            self.owners[new] = torch.tensor(feed.owners)
        distances = self.positions[new, None] - self.positions[: new.stop]
        owners = self.owners[: new.stop]
        return distances, (distances >= 0) & ((owners == PROMPT) | (owners == self.owners[new, None]))

    def _grow(self, slots: int) -> None:
        self.cache = pad(self.cache, (0, 0, 0, slots))
        self.positions = pad(self.positions, (0, slots))
        self.owners = pad(self.owners, (0, slots))


@dataclass(frozen=True)
class _Projection:
    linear: Linear
    bias: Tensor | None
    number: int

    def __call__(self, inputs: Tensor, adapters: Batch | None) -> Tensor:
        outputs = self.linear(inputs) if self.bias is None else self.linear(inputs).add_(self.bias)
        if adapters:
            adapters.add(self.number, inputs, outputs)
        return outputs


@dataclass(frozen=True)
class _Block:
    norms: tuple[Tensor, Tensor]
    qkv: _Projection
    qk_norm: Tensor | None
    out: _Projection
    gate_up: _Projection
    down: _Projection
    window: int | None


class Decoder:
    def __init__(
        self, config: Any, tensors: Tensors, device: torch.device, prefixes: PrefixCache, adapter_memory: int = 0
    ) -> None:
        self.device = device
        self._prefixes = prefixes
        self._layers: list[list[Layer]] = []
        """Of each projection, by its number."""
        self._eps = config.rms_norm_eps
        self._heads = config.num_attention_heads
        self._kv_heads = config.num_key_value_heads
        self._size = getattr(config, "head_dim", None) or config.hidden_size // self._heads
        self._root = config.hidden_size**0.5
        self._least_norm = torch.tensor(self._root * self._eps**0.5, device=device)
        self._blocks = [self._block(config, tensors, index) for index in range(config.num_hidden_layers)]
        self.token_bytes: int = 4 * len(self._blocks) * 2 * self._kv_heads * self._size
        adaptable = list(self._layers)
        self._adapters = Adapters(adapter_memory, lambda factors: Lora(factors, adaptable, device))
        self._norm = self._vector(tensors["model.norm.weight"]) * self._root
        self._embedding = self._head = self._projection(tensors, ["model.embed_tokens"]).linear
        if "lm_head.weight" in tensors or not config.tie_word_embeddings:
            self._head = self._projection(tensors, ["lm_head"]).linear
        rope = config.rope_parameters
        frequencies = rope["rope_theta"] ** -(torch.arange(0, self._size, 2) / self._size)
        self._gain = 1.0
        if rope["rope_type"] != "default":
            frequencies, self._gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
        self._frequencies = frequencies.to(device)

    def bytes_for(self, order: GenerationRequest, generated: int = 0) -> int:
        return self.token_bytes * _slots(order, generated)

    def admit(self, tenant: Tenant) -> Lora | None:
        return self._adapters.get(tenant.adapter) if tenant.adapter else None

    def release(self, tenant: Tenant) -> None:
        self._prefixes.forget(tenant.name)
        if tenant.adapter:
            self._adapters.drop(tenant.adapter)

    def open(self, order: GenerationRequest, scoring: bool = False) -> tuple[KVCache, int]:
        slots = _slots(order, 0)
        cache = torch.empty(len(self._blocks), 2, self._kv_heads, slots, self._size, device=self.device)
        # How a prompt is split changes the last bits of its keys, and a seed must give the same reply again.
        afresh = scoring or order.no_cache or order.seed is not None
        known = 0 if afresh else self._prefixes.restore(order.prompt[:-1], cache, order.tenant.name)
        positions = torch.arange(slots, device=self.device)
        owners = torch.full([slots], PROMPT, device=self.device)
        return KVCache(order, cache, positions, owners, known, self.admit(order.tenant)), known

    def step(self, feeds: Sequence[Feed[KVCache]]) -> Sequence[Tensor]:
        hidden = self._embedding.rows(torch.tensor([t for feed in feeds for t in feed.tokens], device=self.device))
        sights = [feed.state.add(feed) for feed in feeds]
        sizes = [len(feed.tokens) for feed in feeds]
        loras = [feed.state.lora for feed in feeds]
        adapters = Batch(loras, sizes) if any(loras) else None
        masks = {w: [self._mask(*sight, w) for sight in sights] for w in {block.window for block in self._blocks}}
        caches = [feed.state.cache[:, :, :, : feed.state.length] for feed in feeds]
        positions = torch.cat([distances[:, 0] for distances, _ in sights])
        angles = positions[:, None, None] * self._frequencies
        rotation = torch.polar(torch.full_like(angles, self._gain), angles)
        for layer, block in enumerate(self._blocks):
            qkv = self._rotated(block, block.qkv(self._normed(hidden, block.norms[0]), adapters), rotation)
            parts = zip(qkv.split(sizes), caches, masks[block.window], strict=True)
            attended = [self._attend(part, cache[layer], mask) for part, cache, mask in parts]
            hidden += block.out(attended[0] if len(feeds) == 1 else torch.cat(attended), adapters)
            gate, up = block.gate_up(self._normed(hidden, block.norms[1]), adapters).chunk(2, dim=1)
            hidden += block.down(silu(gate).mul_(up), adapters)
        for feed, cache in zip(feeds, caches, strict=True):
            if feed.state.length == len(feed.state.order.prompt) and not feed.state.order.no_cache:
                self._prefixes.keep(feed.state.order.prompt, cache, feed.state.order.tenant.name)
        wanted = [part[len(part) - feed.wanted :] for part, feed in zip(hidden.split(sizes), feeds, strict=True)]
        if not any(feed.wanted for feed in feeds):
            return wanted
        return torch.split(self._head(self._normed(torch.cat(wanted), self._norm)), [feed.wanted for feed in feeds])

    def _normed(self, hidden: Tensor, weight: Tensor) -> Tensor:
        """RMS norm, in half of `rms_norm`'s operations. The weight has been multiplied by the root of the width."""
        return hidden.div(vector_norm(hidden, dim=1, keepdim=True).hypot_(self._least_norm)).mul_(weight)

    def _rotated(self, block: _Block, flat: Tensor, rotation: Tensor) -> Tensor:
        qkv = flat.view(len(flat), -1, self._size)
        qk = qkv[:, : -self._kv_heads]
        if block.qk_norm is not None:
            torch.mul(rms_norm(qk, [self._size], eps=self._eps), block.qk_norm, out=qk)
        qk.view(torch.complex64).mul_(rotation)
        return qkv

    def _attend(self, qkv: Tensor, cache: Tensor, mask: Tensor) -> Tensor:
        """The heads that share keys are rows of one query, so that the keys are read once."""
        count = len(qkv)
        shared = self._kv_heads
        size = self._size
        cache[:, :, -count:] = qkv[:, self._heads :].view(count, 2, shared, size).permute(1, 2, 0, 3)
        halves = 2 if count % 2 == 0 and shared % 2 and not qkv.is_cuda else 1  # Two threads share odd heads unevenly.
        queries = qkv[:, : self._heads].view(count, shared, -1).transpose(0, 1).reshape(shared, halves, -1, size)
        keys, values = cache[:, :, None].expand(-1, -1, halves, -1, -1)
        attended = scaled_dot_product_attention(queries, keys, values, mask.view(1, halves, -1, mask.shape[1]))
        return attended.reshape(shared, count, -1, size).transpose(0, 1).reshape(count, -1)

    def _mask(self, distances: Tensor, past: Tensor, window: int | None) -> Tensor:
        visible = past & (distances < window) if window else past
        return torch.where(visible, 0.0, -torch.inf).repeat_interleave(self._heads // self._kv_heads, 0)

    def _block(self, config: Any, tensors: Tensors, index: int) -> _Block:
        block = f"model.layers.{index}"
        rotated = self._heads + self._kv_heads
        # transformers rotates a head's first half with its second. Side by side, each pair is one complex number.
        order = torch.arange((rotated + self._kv_heads) * self._size).view(-1, self._size)
        paired = order[0].view(2, -1).T.flatten()
        order[:rotated] = order[:rotated, paired]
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
            qkv=self._projection(tensors, [f"{block}.self_attn.{name}_proj" for name in "qkv"], order.flatten()),
            qk_norm=qk_norm,
            out=self._projection(tensors, [f"{block}.self_attn.o_proj"]),
            gate_up=self._projection(tensors, [f"{block}.mlp.gate_proj", f"{block}.mlp.up_proj"]),
            down=self._projection(tensors, [f"{block}.mlp.down_proj"]),
            window=config.sliding_window if slides else None,
        )

    def _projection(self, tensors: Tensors, layers: list[str], order: Tensor | None = None) -> _Projection:
        weights = [Weight.of(*tensors.layer(layer)) for layer in layers]
        weight = Weight.stacked(weights) if len(weights) > 1 else weights[0]
        bias = None
        if f"{layers[0]}.bias" in tensors:
            bias = self._vector(torch.cat([tensors[f"{layer}.bias"] for layer in layers]))
        if order is not None:
            weight = weight[order]
            bias = None if bias is None else bias[order]
        self._layers.append([])
        offset = 0
        for name, each in zip(layers, weights, strict=True):
            height = len(each.words)
            own_order = None if order is None else order[offset : offset + height] - offset
            self._layers[-1].append(Layer(name, (height, each.width), offset, own_order))
            offset += height
        return _Projection(linear_on(self.device, weight), bias, len(self._layers) - 1)

    def _vector(self, stored: Tensor) -> Tensor:
        return stored.to(self.device, torch.float32, copy=True)


def _slots(order: GenerationRequest, generated: int) -> int:
    return len(order.prompt) + order.candidates * reserved(order, generated)
