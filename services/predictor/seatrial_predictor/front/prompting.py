"""From a request of any route to the tokens that the model reads. It blocks, so async code runs it in a thread."""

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
from seatrial_predictor.front.prompts import Conversation, Layout, Turn, lay_out, shorten, turn_ends
from seatrial_predictor.front.replies import ReplyFormat
from seatrial_predictor.front.schemas import validator_for
from seatrial_predictor.front.thoughts import THINK
from seatrial_predictor.front.vocabulary import Vocabulary, plain

_LEAST_ROOM = 16
_SPEAKERS = {"system": "System", "developer": "System"}


class ContextLengthError(InvalidInputError):
    """Clients know it by its code, or by the first words of its message."""

    code = "context_length_exceeded"

    def __init__(self, context: int, why: str) -> None:
        super().__init__(f"This model's maximum context length is {context} tokens, and {why}.")


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]
    conversation: Conversation | None = None
    reply: ReplyFormat = field(default_factory=ReplyFormat)


class Prompter:
    def __init__(self, formats: Formats, vocabulary: Vocabulary, context: int) -> None:
        self._formats = formats
        self._vocabulary = vocabulary
        self._context = context

    def for_predict(self, conversation: Conversation, chosen: Format, params: GenerationParams) -> Prompt:
        typed = conversation.mapped(self._vocabulary.as_text)
        if isinstance(chosen, Formatter):
            text = shorten(lay_out(typed, chosen), self._vocabulary.count, self._budget(params))
            reply = replace(self._ending_at(turn_ends(chosen, conversation)), stopping_words=())
            return self._prompt(text, self._vocabulary.encode(text), conversation, reply)
        text = self._fitted(_without_thinking(chosen, chosen.lay_out(typed)), self._vocabulary.encode_exactly, params)
        reply = replace(self._ending_at([chosen.turn_end]), thoughts=chosen.thoughts)
        return self._prompt(text, self._vocabulary.encode_exactly(text), conversation, reply)

    def for_completion(self, given: str | list[int]) -> Prompt:
        """Nothing says which part of it may go, so one that is too long is refused."""
        if isinstance(given, str):
            return self._prompt(given, self._vocabulary.encode(given))
        self.refuse_unknown("prompt", given)
        return self._prompt(self._vocabulary.decode(given), given)

    def for_chat(self, asked: ChatRequest, params: GenerationParams, constrained: bool) -> Prompt:
        """A reply that a schema constrains has no room for a thought."""
        chosen = self._formats.for_chat()
        opens = not asked.continues and asked.add_generation_prompt is not False
        chat = Chat(messages_of(asked.messages), tools_of(asked.tools), open_reply=opens, continues=asked.continues)
        conversation = _conversation_of(chat)
        as_text = self._vocabulary.all_as_text
        if isinstance(chosen, Formatter):
            _variables(asked, lambda _: False)
            cued = chosen if opens or chat.continues else chosen.model_copy(update={"response_template": ""})
            layout = lay_out(conversation.mapped(as_text), cued, LONGEST, chat.continues)
            encode = self._vocabulary.encode
            reply = replace(self._ending_at(turn_ends(chosen, conversation)), thoughts=THINK)
        else:
            roleplay = self._formats.is_roleplay
            variables = (
                (NO_THINKING if roleplay else {}) | chosen.variables | as_text(_variables(asked, chosen.mentions))
            )
            chat = replace(chat, messages=as_text(chat.messages), tools=as_text(chat.tools), variables=variables)
            layout = chosen.lay_out_chat(replace(chat, persona=roleplay))
            if opens and (constrained or (roleplay and not variables["enable_thinking"])):
                layout = _without_thinking(chosen, layout)
            encode = self._vocabulary.encode_exactly
            reply = replace(self._ending_at([chosen.turn_end]), thoughts=chosen.thoughts or THINK)
        text = self._fitted(layout, encode, params)
        assert reply.thoughts is not None
        begun = reply.thoughts.is_open_in(text_of(chat.messages[-1])) if chat.continues else False
        reply = replace(reply, thinking=begun or reply.thoughts.is_opened_by(text))
        if constrained:
            reply = replace(reply, stopping_words=(), thoughts=None, thinking=False)
        if tools := {tool.function.name: tool.function.parameters or {} for tool in asked.callable_tools}:
            syntax = CONSTRAINED if constrained else _syntax(chosen, chat)
            reply = replace(reply, tools=tools, calls=syntax, parallel_calls=asked.parallel_tool_calls)
        if not constrained:  # Otherwise the engine enforces the schemas.
            strict = [tool.function for tool in asked.callable_tools if tool.function.strict]
            reply = replace(reply, validators={function.name: validator_for(function) for function in strict})
        return self._prompt(text, encode(text), conversation, reply)

    def refuse_unknown(self, field: str, ids: Iterable[int]) -> None:
        if (highest := max(ids, default=0)) >= self._vocabulary.size:
            raise InvalidInputError(f"{field}: the model has no embedding for token {highest}")

    def _fitted(self, layout: Layout, encode: Callable[[str], list[int]], params: GenerationParams) -> str:
        """Whole, unless `max_input_tokens` applies."""
        if params.max_input_tokens != UNLIMITED:
            return shorten(layout, lambda text: len(encode(text)), self._budget(params))
        if len(text := layout.join(layout.head, layout.turns)) >= LONGEST:
            raise ContextLengthError(self._context, f"the prompt has over {LONGEST:,} characters")
        return text

    def _budget(self, params: GenerationParams) -> int:
        room = self._context - params.max_output_tokens
        return min(params.max_input_tokens, room if room >= _LEAST_ROOM else self._context // 2)

    def _ending_at(self, ends: list[str]) -> ReplyFormat:
        """A turn's end that begins with a token of its own ends there."""
        tokens = {end: self._vocabulary.added_token_at(end.lstrip()) for end in ends if end}
        return ReplyFormat(
            frozenset(token for token in tokens.values() if token is not None),
            tuple(end for end, token in tokens.items() if token is None),
        )

    def _prompt(
        self, text: str, ids: list[int], conversation: Conversation | None = None, reply: ReplyFormat | None = None
    ) -> Prompt:
        if len(ids) >= self._context:
            raise ContextLengthError(self._context, f"the prompt has {len(ids)}, which leaves no room for a reply")
        self.refuse_unknown("prompt", ids)
        return Prompt(plain(text), ids or self._vocabulary.encode(""), conversation, reply or ReplyFormat())


def _without_thinking(template: ChatTemplate, layout: Layout) -> Layout:
    """Some templates open a thought whatever they are told."""
    marks = template.thoughts
    return replace(layout, join=lambda head, turns: marks.skipped(layout.join(head, turns))) if marks else layout


def _variables(asked: ChatRequest, mentions: Callable[[str], bool]) -> Json:
    effort = asked.reasoning_effort
    meant: Json = {}
    if effort and mentions("reasoning_effort"):
        meant["reasoning_effort"] = effort
    if effort and mentions("enable_thinking"):
        meant["enable_thinking"] = effort != "none"
    if not meant and effort not in (None, "none", "medium"):
        raise InvalidInputError("reasoning_effort: this model's prompt format has no such setting")
    return meant | asked.chat_template_kwargs


def _syntax(chosen: Format, chat: Chat) -> CallSyntax:
    if isinstance(chosen, Formatter) or chosen.render(chat).tools_in_text:
        return IN_TEXT
    if chosen.call_syntax is None:
        raise InvalidInputError("tool_choice: this model's own way of writing calls is unknown; send required or none")
    return chosen.call_syntax


def _conversation_of(chat: Chat) -> Conversation:
    """For a formatter and the reward model, which know only a persona and two sides."""
    chat = adaptations.opening_systems_joined(adaptations.tools_in_text(chat))
    opening = adaptations.opening_systems(chat)
    turns = [
        Turn(each["role"] != "assistant", text_of(each), each.get("name") or _SPEAKERS.get(each["role"]))
        for each in chat.messages[len(opening) :]
    ]
    return Conversation(turns, "".join(map(text_of, opening)))
