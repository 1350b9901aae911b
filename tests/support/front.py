"""The predictor's front without an engine: it makes prompts, and reads the replies that a test writes."""

from functools import cache

from seatrial_common.contract.openai import ChatRequest
from seatrial_predictor.engines.port import GenerationRequest
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.formats import Formats
from seatrial_predictor.front.prompt_builder import PromptBuilder
from seatrial_predictor.front.vocabulary import Vocabulary
from tests.support.serving import configured
from tests.support.templates import STYLES, TOOLS, tokenizer_with


class Front:
    def __init__(self, template, special=(), **config):
        self.tokenizer = tokenizer_with(template)
        self.tokenizer.add_tokens(list(special), special_tokens=True)
        self.vocabulary = Vocabulary(self.tokenizer)
        self.formats = Formats(configured("", **config), self.vocabulary)
        self.prompt_builder = PromptBuilder(self.formats, self.vocabulary, 2**16)

    def prompt(self, messages, **request):
        return self.prompt_builder.for_chat(
            ChatRequest(messages=messages, **request), self.formats.openai_params, False
        )

    def reply_to(self, prompt, written):
        """Feed a text to a candidate token by token, and check that nothing which a stream gave out is taken back."""
        ends = prompt.reply.end_tokens | self.vocabulary.end_tokens
        params = self.formats.openai_params.model_copy(update={"stopping_words": prompt.reply.stopping_words})
        candidate = Candidate(GenerationRequest(prompt.ids, params, end_tokens=ends), self.vocabulary, prompt.reply)
        streamed = []
        for token in self.vocabulary.encode_exactly(written):
            if not candidate.add(token, 0):
                break
            streamed.append((candidate.settled_text().strip(), candidate.reply.reasoning))
        candidate.finish()
        for content, reasoning in set(streamed):
            assert candidate.text.lstrip().startswith(content)
            assert candidate.reply.reasoning.startswith(reasoning)
        return candidate


@cache
def front_for(style):
    return Front((STYLES | TOOLS)[style])
