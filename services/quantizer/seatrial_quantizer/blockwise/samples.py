"""Builds the token sequences that calibration runs on."""

from collections.abc import Callable

from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seatrial_common.errors import SubmissionError
from seatrial_models.chat.adaptations import tools_in_text
from seatrial_models.chat.conversation import Chat, text_of
from seatrial_models.chat.renderer import TemplateError
from seatrial_models.chat.template import Template
from seatrial_quantizer import texts
from seatrial_quantizer.blockwise.forward import MAX_CHARACTERS_PER_TOKEN, windows
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.texts.records import read_records


def calibration_samples(
    request: QuantizeRequest, tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel
) -> tuple[Tensor, list[str]]:
    """Return the calibration sequences, and notes on how the operator's file was read."""
    location = request.calibration_text
    file = texts.calibration_file(location)
    text = file.text
    notes = file.notes("The calibration text")
    if (records := read_records(location, text)) is not None:
        chats = sum(isinstance(each, Chat) for each in records)
        how = "in the model's chat template" if tokenizer.chat_template else "as plain lines, for want of a template"
        kinds = [f"{chats} conversations, written {how}"] * bool(chats)
        kinds += [f"{len(records) - chats} texts"] * (chats < len(records))
        notes.append(f"The calibration text was read as JSON Lines: {', and '.join(kinds)}.")
        # Only as many as can be used are rendered, spread over the file.
        stride = max(1, len(text) // (MAX_CHARACTERS_PER_TOKEN * request.calibration_tokens))
        try:
            write = _chat_renderer(tokenizer)
            text = "".join(f"{each}\n\n" if isinstance(each, str) else write(each) for each in records[::stride])
        except TemplateError as error:
            message = f"The repo's chat template fails on the calibration data. {error}"
            raise SubmissionError("cannot_calibrate", message, "Fix it, or submit with calibrate: false.") from None
    return windows(text, tokenizer, model, request.calibration_tokens), notes


def _chat_renderer(tokenizer: PreTrainedTokenizerBase) -> Callable[[Chat], str]:
    """Return a function that renders a chat as text, with the tokenizer's template if it has one."""
    if not tokenizer.chat_template:
        return lambda chat: "".join(f"{each['role']}: {text_of(each)}\n" for each in tools_in_text(chat).messages)
    template = Template(tokenizer)
    return lambda chat: template.render(chat).text
