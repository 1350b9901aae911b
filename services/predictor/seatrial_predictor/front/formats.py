"""Which prompt format and which parameters a submission has on each route."""

import threading

from seatrial_common.contract.generation import Formatter, GenerationParams, PromptFormat
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import UNLIMITED
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import SubmissionError
from seatrial_predictor.front.chat_template import ChatTemplate
from seatrial_predictor.front.vocabulary import Vocabulary

Format = Formatter | ChatTemplate

_OPENAIS = {"top_k": UNLIMITED, "stopping_words": [], "max_input_tokens": UNLIMITED, "max_output_tokens": UNLIMITED}
_CONVERSATIONAL = {"stopping_words": [], "max_input_tokens": 8192, "max_output_tokens": 512, "best_of": 1}


class BrokenTemplateError(InvalidInputError):
    code = "invalid_chat_template"


class Formats:
    """How a submission's conversations become prompts."""

    def __init__(self, config: PredictorConfig, vocabulary: Vocabulary) -> None:
        self._config = config
        self._tokenizer = vocabulary.tokenizer
        formatter = config.formatter
        self.own: Format = formatter if isinstance(formatter, Formatter) else self._repos_template()
        self.is_roleplay = config.chat_style == "roleplay"
        chosen = formatter != Formatter() or "formatter" in config.explicit
        self._chat: Format | SubmissionError | None = self.own if chosen or not self._tokenizer.chat_template else None
        self._turn = threading.Lock()

    def for_chat(self) -> Format:
        """The repo's template, unless it has none or the submitter chose a formatter. The first call blocks."""
        with self._turn:
            try:
                self._chat = self._chat or self._repos_template()
            except SubmissionError as error:
                self._chat = self.own if self.is_roleplay else error
        if isinstance(self._chat, SubmissionError):
            raise BrokenTemplateError(f"chat_template: {self._chat.message} {self._chat.remedy}")
        return self._chat

    @property
    def openai_params(self) -> GenerationParams:
        """Beneath a request's own."""
        return self._unless_explicit(_OPENAIS)

    @property
    def conversational_params(self) -> GenerationParams:
        """For `/predict` with `prefer_chat_template`. Chaiverse's one short line is no reply of an instruct model."""
        return self._unless_explicit(_CONVERSATIONAL | ({"best_of": 8} if self._config.reward_repo else {}))

    def _unless_explicit(self, usual: dict[str, object]) -> GenerationParams:
        changes = {name: value for name, value in usual.items() if name not in self._config.explicit}
        return self._config.generation_params.model_copy(update=changes)

    def _repos_template(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer, self._config.chat_template_kwargs)


def name_of(prompt_format: Format) -> PromptFormat:
    return "formatter" if isinstance(prompt_format, Formatter) else "chat_template"
