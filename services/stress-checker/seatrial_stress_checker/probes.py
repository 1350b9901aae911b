"""The probes of the stress check: the requests that it sends to a model. Their texts are model-written."""
# ruff: noqa: RUF001

from dataclasses import dataclass
from itertools import cycle, islice

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.hardware import StressPolicy
from seatrial_common.contract.predict import ChatMessage, PredictRequest
from seatrial_inference.formats import in_chat_format

SEQUENTIAL = "in_turn"
"""The name, in spans and logs, of the probe that sends its requests one at a time."""
_REPEATS = 3

_OPENINGS = (
    ("Maren", "keeps a lighthouse and loves visitors", "Mind the step, it is wet.", "How long have you lived here?"),
    ("Tobias", "is a baker who talks while he kneads", "The first loaves are out.", "What would you recommend?"),
    ("Ines", "guides walkers through the mountains", "We leave at dawn.", "What should I pack?"),
    ("Kofi", "repairs old radios", "This one is from 1958.", "Can you make it play again?"),
    ("Yuna", "is a night-shift astronomer", "The clouds have cleared at last.", "What are we looking at tonight?"),
)

_SCRIPTS = (
    ("美咲", "は港町で喫茶店を営んでいる", "いらっしゃいませ。", "你好，今天有什么好喝的？ 안녕하세요 ☕🍰"),
    ("Zoë", "ведёт паром через пролив", "Καλώς ήρθατε 👩‍✈️🇬🇷", "متى تغادر العبّارة؟ नमस्ते, שלום 👋🏽"),
)


def _conversation(name: str, persona: str, *messages: str) -> PredictRequest:
    history = [ChatMessage(sender="user" if index % 2 else name, message=text) for index, text in enumerate(messages)]
    memory = f"{name} {persona}."
    prompt = f"{name} is talking with a guest."
    return PredictRequest(memory=memory, prompt=prompt, chat_history=history, bot_name=name, no_cache=True)


CONVERSATIONS = tuple(_conversation(*opening) for opening in _OPENINGS)


@dataclass(frozen=True)
class Probe:
    """A list of requests that are sent at one concurrency, each within a timeout."""

    name: str
    description: str
    requests: list[PredictRequest]
    timeout: float
    concurrency: int = 1


def probes_for(policy: StressPolicy, params: GenerationParams, two_formats: bool) -> list[Probe]:
    """Return the probes that the policy enables. The first is Chaiverse's check.

    If the model has two prompt formats, every other request of `burst` and `scripts` goes to the chat route.
    """
    lines = cycle(line for opening in _OPENINGS for line in opening[2:])
    # A line has over four tokens, so the predictor cuts this down to exactly the submission's limit.
    full = _conversation(*_OPENINGS[0][:2], *islice(lines, params.max_input_tokens // 8 * 2))
    scripts = [_conversation(*opening) for opening in _SCRIPTS]
    probes = [
        Probe(SEQUENTIAL, "in turn", list(islice(cycle(CONVERSATIONS), policy.requests)), policy.timeout),
        Probe("scripts", "in other scripts", scripts * policy.scripts, policy.timeout),
        Probe("burst", "at once", list(islice(cycle(CONVERSATIONS), policy.burst)), policy.burst_timeout, policy.burst),
        Probe("full_length", "of full length", [full] * policy.full_length, policy.timeout),
    ]
    probes = [probe for probe in probes if probe.requests]
    shared = [probe for probe in probes if probe.name in ("burst", "scripts") and len(probe.requests) > 1] or probes[:1]
    for probe in shared if two_formats else ():
        probe.requests[::-2] = map(in_chat_format, probe.requests[::-2])
    return probes


def says_nothing(reply: str) -> bool:
    """Return whether the reply is empty, or is one piece of text repeated at least three times."""
    text = "".join(reply.split())
    return not text or (text + text).find(text, 1) * _REPEATS <= len(text)
