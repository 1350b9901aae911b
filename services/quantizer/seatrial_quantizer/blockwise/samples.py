"""The token sequences that calibration runs on."""

from collections.abc import Callable

from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seatrial_common.errors import SubmissionError
from seatrial_models.chat.adaptations import tools_in_text
from seatrial_models.chat.conversation import Chat, text_of
from seatrial_models.chat.renderer import TemplateError
from seatrial_models.chat.template import Template
from seatrial_quantizer import texts
from seatrial_quantizer.blockwise.forward import CHARACTERS_A_TOKEN, windows
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.texts.records import read_records


def calibration_samples(
    order: QuantizeRequest, tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel
) -> tuple[Tensor, list[str]]:
    """With notes on how the operator's file was read."""
    location = order.calibration_text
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
        stride = max(1, len(text) // (CHARACTERS_A_TOKEN * order.calibration_tokens))
        try:
            write = _writer(tokenizer)
            text = "".join(f"{each}\n\n" if isinstance(each, str) else write(each) for each in records[::stride])
        except TemplateError as error:
            message = f"The repo's chat template fails on the calibration data. {error}"
            raise SubmissionError("cannot_calibrate", message, "Mend it, or submit with calibrate: false.") from None
    return windows(text, tokenizer, model, order.calibration_tokens), notes


def _writer(tokenizer: PreTrainedTokenizerBase) -> Callable[[Chat], str]:
    if not tokenizer.chat_template:
        return lambda chat: "".join(f"{each['role']}: {text_of(each)}\n" for each in tools_in_text(chat).messages)
    template = Template(tokenizer)
    return lambda chat: template.render(chat).text
