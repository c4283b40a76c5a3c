"""`Generator`, on a tiny Llama with 4 slots of 40 tokens. Its answers are those of transformers."""

import json
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from support import GPU, load, path_of

import devbound

DECODER = "exported-decoder"
ANSWERS = [(it["prompt"], it["tokens"]) for it in json.loads(path_of(DECODER).with_name("answers.json").read_text())]


@pytest.fixture(scope="module")
def generator() -> Iterator[devbound.Generator]:
    with devbound.Generator(path_of(DECODER), f"cuda:{GPU}") as opened:
        yield opened


def test_more_conversations_than_slots_each_get_their_own_answer(generator: devbound.Generator) -> None:
    counts = [3, 6, 20, 1, 5, 4]
    running = [generator.generate(it, max_new_tokens=count) for (it, _), count in zip(ANSWERS, counts, strict=True)]
    assert [it.result() for it in running] == [it[:count] for (_, it), count in zip(ANSWERS, counts, strict=True)]
    # The third has reached the end of the cache, beside others that went on.
    assert [it.finish_reason for it in running] == ["length", "length", "context", "length", "length", "length"]
    assert not generator.step()


def test_tokens_stream_while_another_conversation_joins_and_one_is_dropped(generator: devbound.Generator) -> None:
    (prompt, tokens), (late_prompt, late_tokens) = ANSWERS[1], ANSWERS[4]
    dropped, first = generator.generate([1]), generator.generate(prompt, stop_tokens=[tokens[4]])
    stream = iter(first)
    assert (next(stream), next(stream), first.finish_reason) == (*tokens[:2], None)
    del dropped
    late = generator.generate(late_prompt, max_new_tokens=6)
    assert (list(stream), first.finish_reason) == (tokens[2:5], "stop")
    assert late.tokens == late_tokens[: len(late.tokens)] != []
    late.cancel()
    assert (late.finish_reason, late.result(), generator.step()) == ("cancelled", late.tokens, False)


def test_threads_share_the_batch(generator: devbound.Generator) -> None:
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda it: generator.generate(it[0], max_new_tokens=3).result(), ANSWERS)
        assert list(answers) == [tokens[:3] for _, tokens in ANSWERS]


def test_a_seed_repeats_an_answer_whatever_else_is_in_the_batch(generator: devbound.Generator) -> None:
    prompt, greedy = ANSWERS[1]

    def sampled(temperature: float = 3, **options: Any) -> devbound.Generation:
        return generator.generate(prompt, max_new_tokens=4, temperature=temperature, **options)

    alone = sampled(seed=1).result()
    together = [sampled(seed=2), sampled(temperature=0), sampled(seed=1), sampled(top_k=1)]
    assert [it.result() for it in together[1:]] == [greedy[:4], alone, greedy[:4]]
    assert together[0].result() != alone != greedy[:4]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "shares"),
    [(1, 0, 1, [8, 4, 3, 1]), (1, 2, 1, [11, 5]), (1, 0, 0.6, [11, 5]), (1, 2, 0.6, [16]), (0.5, 3, 1, [12, 2, 2])],
)
def test_evenly_spread_draws_follow_the_distribution(temperature: float, top_k: int, top_p: float, shares: Any) -> None:
    sample, tokens = load(DECODER).methods["sample"], [70, 3, 95, 41]
    logits = np.full((4, 96), -np.inf, np.float32)
    logits[:, tokens] = np.log([8, 4, 3, 1])
    settings = np.full(4, temperature, np.float32), np.full(4, top_k), np.full(4, top_p, np.float32)
    draws = (np.arange(16, dtype=np.float32).reshape(4, 4) + 0.5) / 16
    drawn = Counter(token for uniform in draws for token in sample(logits, *settings, uniform)["next_tokens"])
    assert drawn == dict(zip(tokens, shares, strict=False))


@pytest.mark.parametrize(
    ("prompt", "options", "phrase"),
    [
        ([1] * 41, {}, "has 41 tokens, but the cache holds 40"),
        ([96], {}, "outside 0 to 95"),
        ([], {}, "one list of token ids"),
        ("hello", {}, "one list of token ids"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"max_new_tokens": 0}, "must be 1 or more"),
        ([1], {"language": "en"}, "language is 'en'"),
    ],
)
def test_a_bad_request_never_joins(generator: devbound.Generator, prompt: Any, options: Any, phrase: str) -> None:
    with pytest.raises(devbound.InvalidArgumentError, match=phrase):
        generator.generate(prompt, **options)
    assert not generator.step()


def test_a_step_that_fails_ends_its_conversations_and_the_next_ones_work() -> None:
    prompt, tokens = ANSWERS[1]
    with devbound.Generator(path_of(DECODER), GPU) as generator:
        devbound.trim(GPU)
        devbound.set_memory_limit(GPU, 1)
        try:
            hoard = []
            with pytest.raises(devbound.OutOfMemoryError):
                while True:
                    hoard.append(devbound.empty([1024], "float32", GPU))
            with pytest.raises(devbound.OutOfMemoryError):
                generator.generate(prompt).result()
        finally:
            devbound.set_memory_limit(GPU, None)
        assert generator.generate(prompt, max_new_tokens=2).result() == tokens[:2]
        unfinished = generator.generate(prompt)
    assert (unfinished.result(), unfinished.finish_reason) == ([], "cancelled")


def failing_to_start(generator: devbound.Generator, opening: Any) -> devbound.Generation:
    """`generate` refuses every prompt that it knows to be bad, so this one is swapped in afterwards."""
    answer = generator.generate([1])
    answer._conversation.opening = opening
    return answer


def test_a_prompt_that_fails_to_start_ends_alone(generator: devbound.Generator) -> None:
    prompt, tokens = ANSWERS[1]
    running = generator.generate(prompt, max_new_tokens=6)
    generator.step()
    too_long = failing_to_start(generator, np.ones((1, 41), np.int64))
    with pytest.raises(devbound.Error, match="41"):
        too_long.result()
    assert (too_long.finish_reason, running.result()) == ("failed", tokens[:6])


def test_a_prompt_that_spoils_the_cache_ends_those_that_had_begun(generator: devbound.Generator) -> None:
    prompt, tokens = ANSWERS[1]
    running = generator.generate(prompt)
    generator.step()
    past_the_vocabulary = failing_to_start(generator, np.full((1, 32), 96))
    waiting = generator.generate(prompt, max_new_tokens=3)
    assert waiting.result() == tokens[:3]
    with pytest.raises(devbound.BadIndexError):
        past_the_vocabulary.result()
    with pytest.raises(devbound.StateSpoiledError):
        running.result()
    assert running.tokens == tokens[:2]


def test_a_file_that_was_not_made_for_it_is_refused() -> None:
    with pytest.raises(devbound.InvalidFileError, match="was not made for Generator"):
        devbound.Generator(path_of("et16-mlp"), GPU)
