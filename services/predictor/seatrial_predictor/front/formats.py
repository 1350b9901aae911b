"""Chooses a submission's prompt format and default generation parameters for each route."""

import threading

from seatrial_common.contract.generation import Formatter, GenerationParams, PromptFormat
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import UNLIMITED
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import SubmissionError
from seatrial_predictor.front.chat_template import ChatTemplate
from seatrial_predictor.front.vocabulary import Vocabulary

Format = Formatter | ChatTemplate

_OPENAI_DEFAULTS = {
    "top_k": UNLIMITED,
    "stopping_words": [],
    "max_input_tokens": UNLIMITED,
    "max_output_tokens": UNLIMITED,
}
_CONVERSATIONAL_DEFAULTS = {"stopping_words": [], "max_input_tokens": 8192, "max_output_tokens": 512, "best_of": 1}


class BrokenTemplateError(InvalidInputError):
    code = "invalid_chat_template"


class Formats:
    """A submission's prompt formats: `configured` for `/predict`, and `for_chat()` for chat completions."""

    def __init__(self, config: PredictorConfig, vocabulary: Vocabulary) -> None:
        self._config = config
        self._tokenizer = vocabulary.tokenizer
        formatter = config.formatter
        self.configured: Format = formatter if isinstance(formatter, Formatter) else self._load_template()
        self.system_prompt = config.system_prompt
        self.is_roleplay = config.chat_style == "roleplay"
        chosen = formatter != Formatter() or "formatter" in config.explicit
        self._chat: Format | SubmissionError | None = (
            self.configured if chosen or not self._tokenizer.chat_template else None
        )
        self._lock = threading.Lock()

    def for_chat(self) -> Format:
        """Return the repo's chat template, unless it has none or the submitter chose a formatter.

        The first call blocks.
        """
        with self._lock:
            try:
                self._chat = self._chat or self._load_template()
            except SubmissionError as error:
                self._chat = self.configured if self.is_roleplay else error
        if isinstance(self._chat, SubmissionError):
            raise BrokenTemplateError(f"chat_template: {self._chat.message} {self._chat.remedy}")
        return self._chat

    def require_room(self, vocabulary: Vocabulary, context: int) -> None:
        """Raise if the system prompt alone fills the model's context, since no chat could then be answered."""
        if self.system_prompt and (tokens := vocabulary.count(self.system_prompt)) >= context:
            message = f"The system prompt has {tokens:,} tokens, and the model's context has room for {context:,}."
            raise SubmissionError("system_prompt_too_long", message, "Submit it with a shorter one.")

    @property
    def openai_params(self) -> GenerationParams:
        """The default parameters on OpenAI's routes, which a request may override."""
        return self._with_defaults(_OPENAI_DEFAULTS)

    @property
    def conversational_params(self) -> GenerationParams:
        """The default parameters for `/predict` with `prefer_chat_template`.

        Chaiverse's defaults allow one short line, which is too little for an instruct model.
        """
        return self._with_defaults(_CONVERSATIONAL_DEFAULTS | ({"best_of": 8} if self._config.reward_repo else {}))

    def _with_defaults(self, defaults: dict[str, object]) -> GenerationParams:
        """Return the submission's parameters, with these defaults for those that the submitter did not set."""
        changes = {name: value for name, value in defaults.items() if name not in self._config.explicit}
        return self._config.generation_params.model_copy(update=changes)

    def _load_template(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer, self._config.chat_template_kwargs)


def name_of(prompt_format: Format) -> PromptFormat:
    return "formatter" if isinstance(prompt_format, Formatter) else "chat_template"
