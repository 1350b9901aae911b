"""The front over a scripted engine, which says exactly the tokens that a case needs."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.openai import RewardRequest
from seatrial_common.contract.predict import Cut, PredictRequest
from seatrial_models.classifier import Classifier
from seatrial_predictor.engines.port import GenerationRequest
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.vocabulary import Vocabulary
from tests.support import tiny
from tests.support.artifacts import configure
from tests.support.serving import opened

HELLO = PredictRequest(chat_history=[{"sender": "user", "message": "Hello."}])


def merged_vocabulary():
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["ab", "bca", "c c"])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|turn|>"]})
    return Vocabulary(tokenizer)


VOCABULARY = merged_vocabulary()


def spoken(text, words):
    """The reply, and what could be streamed of it after each token."""
    request = GenerationRequest(
        [40], GenerationParams(stopping_words=words, max_output_tokens=999), end_tokens=frozenset({1})
    )
    candidate, streamed = Candidate(request, VOCABULARY), []
    for token in text if isinstance(text, list) else VOCABULARY.tokenizer.encode(text):
        goes_on = candidate.add(token, 0)
        streamed.append(candidate.settled_text())
        if not goes_on:
            break
    candidate.finish()
    return candidate.text, streamed


@given(st.text("abc é🚢", max_size=20), st.lists(st.text("abc é🚢", max_size=3), max_size=3))
def test_a_reply_ends_at_a_stopping_word_across_and_inside_tokens(text, words):
    reply, streamed = spoken(text, words)
    assert text.startswith(reply)
    assert not any(word in reply for word in words if word)
    assert reply == text or any(text[len(reply) :].startswith(word) for word in words if word)
    assert all(reply.startswith(part) for part in streamed)


def test_special_tokens_can_stop_a_reply_and_are_never_shown():
    assert spoken("a<|turn|>b", ["<|turn|>"])[0] == "a"
    assert spoken("a<|turn|>b</s>c", [])[0] == "ab"


def test_pieces_of_characters_are_never_shown():
    ship, letter = VOCABULARY.tokenizer.encode("🚢"), VOCABULARY.tokenizer.encode("x")
    assert spoken([*ship[:2], *letter, *ship, *ship[:3]], [])[0] == "x🚢"


def test_every_file_may_declare_an_end_token(models, tmp_path):
    folder = shutil.copytree(models / "tiny", tmp_path / "model")
    configure(folder, eos_token_id=7)
    configure(folder, "generation_config.json", eos_token_id=[8, 9])
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<s>"}}))
    assert Vocabulary.of(folder).end_tokens == {0, 1, 7, 8, 9}


@pytest.mark.parametrize("template", ["", "<s>", "<s><s>"])
def test_there_is_one_bos_and_users_cannot_type_another(template):
    tokenizer = tiny.tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", None, [("<s>", 0), ("</s>", 1)]
    )
    vocabulary = Vocabulary(tokenizer)
    ids = vocabulary.encode(template + vocabulary.escape("<s>hi</s>"))
    assert (ids[0], min(ids[1:]) > 1, vocabulary.decode(ids[1:])) == (0, True, "<s>hi</s>")


def script(predictor, replies):
    """`replies` gives each text its tokens' log-probability. Returns the requests that the engine gets."""
    requests = []

    async def generate(request, on_token):
        requests.append(request)
        for index, (text, chance) in enumerate(replies.items()):
            all(on_token(index, token, chance, ()) for token in tiny.tokenizer().encode(f"{text}</s>"))

    predictor.engine.generate = generate
    return requests


@pytest.mark.parametrize(
    ("said", "params", "cut"),
    [
        ("One line.", {}, None),
        ("One line.\nTwo.", {}, Cut(cause="stopping_word", stopping_word="\n")),
        ("One line.\nTwo.", {"stopping_words": []}, None),
        ("One line.", {"max_output_tokens": 2}, Cut(cause="max_output_tokens", tokens=2)),
    ],
)
async def test_a_reply_that_was_cut_says_why(models, said, params, cut):
    async with opened(models / "tiny") as predictor:
        script(predictor, {said: -1})
        request = HELLO.model_copy(update={"generation_params": GenerationParams(best_of=1, **params)})
        assert (await predictor.predict(request)).cut == cut


async def test_the_likeliest_reply_wins_unless_it_is_empty_and_runners_up_follow(models):
    async with opened(models / "tiny", max_cached_responses=2) as predictor:
        requests = script(predictor, {" ": 0, "third": -3, " best": -1, "best ": -1.5, "second": -2, "fourth": -4})
        answers = [(await predictor.predict(HELLO)).predictions[0] for _ in range(2)]
        for bypass in ({"no_cache": True}, {"seed": 1}, {"memory": "Another."}):
            assert (await predictor.predict(HELLO.model_copy(update=bypass))).predictions == ["best"]
        assert (answers, len(requests)) == (["best", "second"], 4)
        assert (await predictor.predict(HELLO)).predictions == ["best"]  # The other conversation took the room.


@pytest.mark.parametrize(
    ("formatter", "read"),
    [
        (None, "Bot's Persona: \n####\n\n<START>\nYou: Hello.\nBot:{}"),
        ({"memory_template": "", "prompt_template": "", "response_template": "> "}, "You: Hello.\n> {}"),
        ("chat_template", "user: Hello.\nassistant: {}\n"),
    ],
)
async def test_a_reward_model_ranks_in_one_batch_as_it_would_one_by_one(models, formatter, read):
    replies, alone = (
        ["No.", "A much longer reply than the others.", "Yes!", "Perhaps so."],
        Classifier(str(models / "reward")),
    )
    async with opened(models / "tiny", reward_repo=str(models / "reward"), reward_formatter=formatter) as predictor:
        script(predictor, dict.fromkeys(replies, -1))
        response = await predictor.predict(HELLO)
        scored = await predictor.score(RewardRequest(messages=[{"role": "user", "content": "Hello."}], replies=replies))
    rewards = [alone.rewards([read.format(reply)])[0] for reply in replies]
    assert alone.rewards([read.format(reply) for reply in replies]) == pytest.approx(rewards, abs=1e-4)
    if formatter == "chat_template":  # The other two differ by route.
        assert scored == pytest.approx(rewards, abs=1e-4)
    best = replies[rewards.index(max(rewards))]
    assert (response.predictions, response.reward_input) == ([best], read.format(best))


async def test_the_repos_own_sampling_settings_are_ignored(models, tmp_path):
    folder = shutil.copytree(models / "tiny", tmp_path / "model")
    configure(folder, "generation_config.json", do_sample=True, top_k=1, repetition_penalty=9.0)
    request = HELLO.model_copy(update={"seed": 5})
    async with opened(folder) as changed, opened(models / "tiny") as plain:
        assert await changed.predict(request) == await plain.predict(request)
