"""Runs transformers' forward pass on a model without weights, loading each module's weights only while it runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seatrial_common.errors import FinalError, SeatrialError, SubmissionError
from seatrial_models.configs import context_of
from seatrial_models.files import Files
from seatrial_quantizer.preflight.checkpoint import read, refuse_non_finite, slices
from seatrial_quantizer.preflight.headers import CONNECTIONS, StoredTensor
from seatrial_quantizer.preflight.plan import Entry, Plan
from seatrial_quantizer.texts import WINDOW

Fill = Callable[[Entry, Tensor], None]
"""Writes an entry's values into a float tensor of its shape."""
Forward = Callable[..., Any]

MAX_CHARACTERS_PER_TOKEN = 16
"""An upper bound on a text's average number of characters per token."""


def windows(text: str, tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel, tokens: int) -> Tensor:
    """Return token sequences of equal length, spread evenly over the text. Each starts with any BOS token."""
    limit = MAX_CHARACTERS_PER_TOKEN * tokens  # Of a longer text, only evenly spread stretches are worth tokenizing.
    if len(text) > limit:
        stride = len(text) * 4096 // limit
        text = "\n\n".join(text[start : start + 4096] for start in range(0, len(text), stride))
    vocabulary_size = model.get_input_embeddings().weight.shape[0]  # type: ignore[index]
    ids = [each for each in tokenizer.encode(text, add_special_tokens=False, verbose=False) if each < vocabulary_size]
    opening = [each for each in tokenizer.encode("a")[:1] if each == tokenizer.bos_token_id and each < vocabulary_size]
    length = min(min(WINDOW, context_of(model.config.to_dict()) or WINDOW) - len(opening), len(ids))
    if length < 2:
        raise SubmissionError("invalid_tokenizer", "The tokenizer makes no tokens of plain text.", "Save it again.")
    count = max(1, min(tokens // (length + len(opening)), math.ceil(len(ids) / length)))
    starts = torch.linspace(0, len(ids) - length, count).long().tolist()
    return torch.tensor([opening + ids[start : start + length] for start in starts])


def blocks_of(model: PreTrainedModel) -> dict[str, nn.Module]:
    """Return a model's transformer blocks by name. They are the module list that has the most parameters."""
    lists = [(name, each) for name, each in model.named_modules() if isinstance(each, nn.ModuleList)]
    name, blocks = max(
        lists, key=lambda pair: sum(p.numel() for p in pair[1].parameters()), default=("", nn.ModuleList())
    )
    return {f"{name}.{index}": block for index, block in enumerate(blocks)}


def copy_rows(source: Files, stored: StoredTensor, target: Tensor) -> None:
    """Copy a stored tensor into `target`, a slice at a time."""
    flat = target.view(-1)
    size = stored.size // max(1, target.numel())

    def copy(part: StoredTensor) -> None:
        values = read(source, part).view(-1)
        refuse_non_finite(stored.name, values)
        start = (part.offset - stored.offset) // size
        flat[start : start + len(values)] = values

    with ThreadPoolExecutor(CONNECTIONS // 2) as pool:
        list(pool.map(copy, slices(stored)))


def rows_of(model: nn.Module, entry: Entry) -> Tensor:
    """Return the part of the loaded model's parameter that an entry stands for."""
    owner, _, name = entry.slot.parameter.rpartition(".")
    return _part_of(getattr(model.get_submodule(owner), name).data, entry)


def _part_of(tensor: Tensor, entry: Entry) -> Tensor:
    first = entry.slot.first_row
    return tensor if first is None else tensor.flatten(0, 1)[first : first + entry.slot.shape[0]]


@contextmanager
def replaced_forward(module: nn.Module, wrapper: Forward) -> Iterator[None]:
    """Replace a module's forward with a wrapper, which gets the original forward as its first argument."""
    before = module.forward
    module.forward = partial(wrapper, before)
    try:
        yield
    finally:
        module.forward = before


@contextmanager
def forward_pass_errors(code: str, remedy: str) -> Iterator[None]:
    """Translate a failure of the forward pass into an error with that code and remedy."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        message = f"One block of the model does not fit the GPU in float32: {error}"
        raise FinalError("out_of_memory", message, f"{remedy} Or use hardware with larger GPUs.") from None
    except (SeatrialError, OSError, MemoryError):
        raise
    except Exception as error:
        if "allocate memory" in str(error):
            raise
        raise SubmissionError(code, f"The model cannot be run a block at a time: {error!r}", remedy) from error


class Runner:
    """Runs a plan's model in float32, with one block's weights in memory at a time."""

    def __init__(self, plan: Plan, device: torch.device, fill: Fill, threads: int = 1) -> None:
        """With one thread, a block's tensors are filled in the order in which the source stores them."""
        self._threads = threads
        self.model = plan.model
        self.device = device
        self._fill = fill
        self.blocks = blocks_of(plan.model)
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in plan.entries:
            self._entries[entry.slot.parameter].append(entry)
        self._compute_buffers()

    def hidden_states(self, ids: Tensor, in_block: Callable[[str], Forward] | None = None) -> Any:
        """Run the decoder and return its output. `in_block` gives a wrapper for each block's forward."""

        def loaded(name: str, deep: bool, forward: Forward, *args: Any, **kwargs: Any) -> Any:
            with self.holding(name, deep):
                return in_block(name)(forward, *args, **kwargs) if deep and in_block else forward(*args, **kwargs)

        with ExitStack() as patches, torch.no_grad():
            for name, module in self.model.named_modules():
                inner = any(name.startswith(f"{block}.") for block in self.blocks)
                if name in self.blocks or (not inner and any(True for _ in module.parameters(recurse=False))):
                    patches.enter_context(replaced_forward(module, partial(loaded, name, name in self.blocks)))
            return self.model.get_decoder()(input_ids=ids.to(self.device), use_cache=False)

    @contextmanager
    def holding(self, name: str, deep: bool = True) -> Iterator[None]:
        """Load a module's weights for the duration of the context. With `deep`, its children's are loaded too."""
        module = self.model.get_submodule(name)
        tied = self.model.all_tied_weights_keys
        placeholders = {key: each for key, each in module.state_dict(keep_vars=True).items() if deep or "." not in key}
        try:
            jobs = []
            for key, meta in placeholders.items():
                values = torch.empty(meta.shape, dtype=torch.float32 if meta.is_floating_point() else meta.dtype)
                _place(module, key, values := values.to(self.device))
                full = f"{name}.{key}".lstrip(".")
                for entry in self._entries[full if full in self._entries else tied[full]]:
                    jobs.append((entry, _part_of(values, entry)))
            jobs.sort(key=lambda job: (job[0].stored.position, job[0].stored.offset))
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(lambda job: self._fill(*job), jobs))
            del jobs, values
            yield
        finally:
            for key, meta in placeholders.items():
                _place(module, key, meta)

    def _compute_buffers(self) -> None:
        """Compute the buffers that no checkpoint has, such as rotary frequencies, as `from_pretrained` does."""
        saved = self.model.state_dict().keys()
        for name, buffer in list(self.model.named_buffers(remove_duplicate=False)):
            if buffer.is_meta and name not in saved:
                _place(self.model, name, torch.zeros_like(buffer, device=self.device))
                self.model._init_weights(self.model.get_submodule(name.rpartition(".")[0]))


def _place(root: nn.Module, name: str, tensor: Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    module = root.get_submodule(owner)
    is_parameter = isinstance(getattr(module, attribute), nn.Parameter) and not isinstance(tensor, nn.Parameter)
    setattr(module, attribute, nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor)
