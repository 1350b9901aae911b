"""Turns a request to any route into a tokenized prompt. This blocks, so async code runs it in a thread."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from seatrial_common.contract.generation import Formatter, GenerationParams
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import UNLIMITED, ChatRequest
from seatrial_models.chat import adaptations
from seatrial_models.chat.conversation import Chat, messages_of, text_of, tools_of
from seatrial_models.chat.renderer import LONGEST
from seatrial_models.configs import Json
from seatrial_predictor.front.calls.learning import CONSTRAINED, IN_TEXT
from seatrial_predictor.front.calls.syntax import CallSyntax
from seatrial_predictor.front.chat_template import NO_THINKING, ChatTemplate
from seatrial_predictor.front.formats import Format, Formats
from seatrial_predictor.front.layout import Conversation, Layout, Turn, lay_out, shorten, turn_ends
from seatrial_predictor.front.replies import ReplyFormat
from seatrial_predictor.front.schemas import validator_for
from seatrial_predictor.front.thoughts import THINK
from seatrial_predictor.front.vocabulary import Vocabulary, unescape

_MIN_PROMPT_TOKENS = 16
_PIECE_CHARACTERS = 8192
_TOKENS_PER_CUT = 32
"""More tokens than cutting a text in two can add to it."""
_SPEAKERS = {"system": "System", "developer": "System"}


class ContextLengthError(InvalidInputError):
    """A request exceeds the model's context. Clients recognize it by its code, or by its message's first words."""

    code = "context_length_exceeded"

    def __init__(self, context: int, why: str) -> None:
        super().__init__(f"This model's maximum context length is {context} tokens, and {why}.")


@dataclass(frozen=True)
class Prompt:
    """A prompt's text and tokens, with the conversation that it came from and the format of the expected reply."""

    text: str
    ids: list[int]
    conversation: Conversation | None = None
    reply: ReplyFormat = field(default_factory=ReplyFormat)


class PromptBuilder:
    """Builds one run's prompts, within the model's context length."""

    def __init__(self, formats: Formats, vocabulary: Vocabulary, context: int) -> None:
        self._formats = formats
        self._vocabulary = vocabulary
        self._context = context

    def for_predict(self, conversation: Conversation, prompt_format: Format, params: GenerationParams) -> Prompt:
        """Build the prompt of a `/predict` request, truncated to its token budget."""
        escaped = conversation.mapped(self._vocabulary.escape)
        if isinstance(prompt_format, Formatter):
            text = shorten(lay_out(escaped, prompt_format), self._vocabulary.count, self._budget(params))
            reply = replace(self._ending_at(turn_ends(prompt_format, conversation)), stopping_words=())
            return self._prompt(text, self._vocabulary.encode(text), conversation, reply)
        text = self._fit_to_budget(
            _without_thinking(prompt_format, prompt_format.lay_out(escaped)), self._vocabulary.encode_exactly, params
        )
        reply = replace(self._ending_at([prompt_format.turn_end]), thoughts=prompt_format.thoughts)
        return self._prompt(text, self._vocabulary.encode_exactly(text), conversation, reply)

    def for_completion(self, text_or_ids: str | list[int]) -> Prompt:
        """Build the prompt of a plain completion. One that is too long is refused, since no part is safe to cut."""
        if isinstance(text_or_ids, str):
            self._refuse_far_too_long(text_or_ids)
            return self._prompt(text_or_ids, self._vocabulary.encode(text_or_ids))
        self._check_length(text_or_ids)
        self.check_token_ids("prompt", text_or_ids)
        return self._prompt(self._vocabulary.decode(text_or_ids), text_or_ids)

    def for_chat(self, request: ChatRequest, params: GenerationParams, constrained: bool) -> Prompt:
        """Build the prompt of a chat request. If a schema constrains the reply, the prompt skips thinking."""
        request = request.with_system_prompt(self._formats.system_prompt)
        prompt_format = self._formats.for_chat()
        opens = not request.continues and request.add_generation_prompt is not False
        chat = Chat(
            messages_of(request.messages), tools_of(request.tools), open_reply=opens, continues=request.continues
        )
        conversation = _conversation_of(chat)
        escape = self._vocabulary.escape_json
        if isinstance(prompt_format, Formatter):
            _template_variables(request, lambda _: False)
            cued = (
                prompt_format if opens or chat.continues else prompt_format.model_copy(update={"response_template": ""})
            )
            layout = lay_out(conversation.mapped(escape), cued, LONGEST, chat.continues)
            encode = self._vocabulary.encode
            reply = replace(self._ending_at(turn_ends(prompt_format, conversation)), thoughts=THINK)
        else:
            roleplay = self._formats.is_roleplay
            variables = (
                (NO_THINKING if roleplay else {})
                | prompt_format.variables
                | escape(_template_variables(request, prompt_format.mentions))
            )
            chat = replace(chat, messages=escape(chat.messages), tools=escape(chat.tools), variables=variables)
            layout = prompt_format.lay_out_chat(replace(chat, persona=roleplay))
            if opens and (constrained or (roleplay and not variables["enable_thinking"])):
                layout = _without_thinking(prompt_format, layout)
            encode = self._vocabulary.encode_exactly
            reply = replace(self._ending_at([prompt_format.turn_end]), thoughts=prompt_format.thoughts or THINK)
        text = self._vocabulary.restore_marks(self._fit_to_budget(layout, encode, params))
        assert reply.thoughts is not None
        begun = reply.thoughts.is_open_in(text_of(chat.messages[-1])) if chat.continues else False
        reply = replace(reply, thinking=begun or reply.thoughts.is_opened_by(text))
        if constrained:
            reply = replace(reply, stopping_words=(), thoughts=None, thinking=False)
        if tools := {tool.function.name: tool.function.parameters or {} for tool in request.callable_tools}:
            syntax = CONSTRAINED if constrained else _syntax(prompt_format, chat)
            reply = replace(reply, tools=tools, calls=syntax, parallel_calls=request.parallel_tool_calls)
        if not constrained:  # Otherwise the engine enforces the schemas.
            strict = [tool.function for tool in request.callable_tools if tool.function.strict]
            reply = replace(reply, validators={function.name: validator_for(function) for function in strict})
        return self._prompt(text, encode(text), conversation, reply)

    def check_token_ids(self, field: str, ids: Iterable[int]) -> None:
        """Raise if the request's field names a token that the model has no embedding for."""
        if (highest := max(ids, default=0)) >= self._vocabulary.size:
            raise InvalidInputError(f"{field}: the model has no embedding for token {highest}")

    def _fit_to_budget(self, layout: Layout, encode: Callable[[str], list[int]], params: GenerationParams) -> str:
        """Return the prompt's text, which is truncated only if `max_input_tokens` is set."""
        if params.max_input_tokens != UNLIMITED:
            return shorten(layout, lambda text: len(encode(text)), self._budget(params))
        if len(text := layout.join(layout.head, layout.turns)) >= LONGEST:
            raise ContextLengthError(self._context, f"the prompt has over {LONGEST:,} characters")
        self._refuse_far_too_long(text)
        return text

    def _refuse_far_too_long(self, text: str) -> None:
        """Count a suspiciously long text's tokens piece by piece, and refuse it as soon as they pass the context."""
        if len(text) <= max(4 * self._context, _PIECE_CHARACTERS):
            return
        tokens = 0
        for start in range(0, len(text), _PIECE_CHARACTERS):
            tokens += self._vocabulary.count(text[start : start + _PIECE_CHARACTERS]) - _TOKENS_PER_CUT
            if tokens > self._context:
                raise ContextLengthError(self._context, f"the prompt has more, in its {len(text):,} characters")

    def _check_length(self, ids: list[int]) -> None:
        if len(ids) >= self._context:
            raise ContextLengthError(self._context, f"the prompt has {len(ids)}, which leaves no room for a reply")

    def _budget(self, params: GenerationParams) -> int:
        """Return the most tokens that a prompt may have while leaving room for the reply."""
        room = self._context - params.max_output_tokens
        return min(params.max_input_tokens, room if room >= _MIN_PROMPT_TOKENS else self._context // 2)

    def _ending_at(self, ends: list[str]) -> ReplyFormat:
        """Return a reply format that stops at these texts, or at the added token that such a text begins with."""
        tokens = {end: self._vocabulary.added_token_at(end.lstrip()) for end in ends if end}
        return ReplyFormat(
            frozenset(token for token in tokens.values() if token is not None),
            tuple(end for end, token in tokens.items() if token is None),
        )

    def _prompt(
        self, text: str, ids: list[int], conversation: Conversation | None = None, reply: ReplyFormat | None = None
    ) -> Prompt:
        self._check_length(ids)
        self.check_token_ids("prompt", ids)
        return Prompt(unescape(text), ids or self._vocabulary.encode(""), conversation, reply or ReplyFormat())


def _without_thinking(template: ChatTemplate, layout: Layout) -> Layout:
    """Make a layout's prompt skip the thought, which some templates open whatever their variables say."""
    marks = template.thoughts
    return replace(layout, join=lambda head, turns: marks.skipped(layout.join(head, turns))) if marks else layout


def _template_variables(request: ChatRequest, mentions: Callable[[str], bool]) -> Json:
    """Return the request's template variables, with `reasoning_effort` in the terms that the template knows."""
    effort = request.reasoning_effort
    variables: Json = {}
    if effort and mentions("reasoning_effort"):
        variables["reasoning_effort"] = effort
    if effort and mentions("enable_thinking"):
        variables["enable_thinking"] = effort != "none"
    if not variables and effort not in (None, "none", "medium"):
        raise InvalidInputError("reasoning_effort: this model's prompt format has no such setting")
    return variables | request.chat_template_kwargs


def _syntax(prompt_format: Format, chat: Chat) -> CallSyntax:
    """Return the syntax in which the model will write tool calls after this chat."""
    if isinstance(prompt_format, Formatter) or prompt_format.render(chat).tools_in_text:
        return IN_TEXT
    if prompt_format.call_syntax is None:
        raise InvalidInputError("tool_choice: this model's own way of writing calls is unknown; send required or none")
    return prompt_format.call_syntax


def _conversation_of(chat: Chat) -> Conversation:
    """Reduce a chat to a persona and two sides, which is all that a formatter or a reward model knows."""
    chat = adaptations.opening_systems_joined(adaptations.tools_in_text(chat))
    opening = adaptations.opening_systems(chat)
    turns = [
        Turn(each["role"] != "assistant", text_of(each), each.get("name") or _SPEAKERS.get(each["role"]))
        for each in chat.messages[len(opening) :]
    ]
    return Conversation(turns, "".join(map(text_of, opening)))
