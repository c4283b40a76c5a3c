#!/usr/bin/env python3
"""On a GPU, holds a trained model's package against the library that it came from, or times its generation."""

import argparse
import random
import sys
import time
import wave
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

import devbound

QUESTIONS = [
    "What is gravity?",
    "Write a story about a lighthouse keeper.",
    "Explain how a hash table works, with an example in Python.",
    "List the planets, and say one thing about each.",
    "Translate into French: The weather is fine today, so we will walk to the market.",
]
TOKENS = 200

# A prompt, and how many tokens to generate.
Request = tuple[list[int], int]


def greedy(options: argparse.Namespace) -> bool:
    """For a package in float32. No stop token ends an answer."""
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.source)
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(options.source, dtype=torch.float32).cuda()
    model.generation_config.eos_token_id = None
    expected = []
    for given in (torch.tensor([prompt]).cuda() for prompt in prompts):
        output = model.generate(given, attention_mask=torch.ones_like(given), do_sample=False, max_new_tokens=TOKENS)
        expected.append(output[0, given.shape[1] :].tolist())

    generator = devbound.Generator(options.package, 0)
    together = [generator.generate(it, max_new_tokens=TOKENS, stop_tokens=[]) for it in prompts]
    answers = [it.result() for it in together]
    alone = [generator.generate(it, max_new_tokens=TOKENS, stop_tokens=[]).result() for it in prompts]
    agreements = []
    for theirs, *ours in zip(expected, answers, alone, strict=True):
        counts = [int(np.equal(it, theirs).cumprod().sum()) for it in ours]
        print(f"tokens that agree, of {TOKENS}: {counts[0]} in the batch, {counts[1]} alone", flush=True)
        agreements += counts
    return min(agreements) == TOKENS


def tokens_a_second(generator: devbound.Generator, requests: Sequence[Request], at_once: int) -> float:
    """A request starts when another has ended. The time includes reading the prompts, and the last ones' draining."""
    waiting, started = deque(requests), time.perf_counter()
    running: list[devbound.Generation] = []
    while waiting or running:
        while waiting and len(running) < at_once:
            prompt, count = waiting.popleft()
            running.append(generator.generate(prompt, max_new_tokens=count, stop_tokens=[]))
        generator.step()
        running = [it for it in running if not it.finish_reason]
    return sum(count for _, count in requests) / (time.perf_counter() - started)


def throughput(options: argparse.Namespace) -> bool:
    draw = random.Random(0)
    requests = [(draw.choices(range(100, 10000), k=draw.randint(10, 200)), draw.randint(100, 300)) for _ in range(64)]
    generator = devbound.Generator(options.package, 0)
    ratios = []
    for label in ("first use", "warm", "prepared"):
        if label == "prepared":
            started = time.perf_counter()
            generator.prepare()
            print(f"prepare took {time.perf_counter() - started:.0f} s", flush=True)
        one = tokens_a_second(generator, requests[:6], 1)
        many, few = (tokens_a_second(generator, requests[:count], 16) for count in (64, 16))
        ratios.append(many / one)
        print(f"{label}, tokens a second: one {one:.0f}; 16 of 64 at once {many:.0f}; 16 in all {few:.0f}", flush=True)
    return ratios[-1] >= 8


def embeddings(options: argparse.Namespace) -> bool:
    from sentence_transformers import SentenceTransformer

    theirs, ours = SentenceTransformer(options.source, device="cuda"), devbound.load(options.package, 0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.source)
    draw, words, worst = random.Random(0), " ".join(QUESTIONS).split(), 0.0
    for batch in range(1, 65):
        texts = [" ".join(draw.choices(words, k=draw.randint(0, draw.choice([10, 60, 300])))) for _ in range(batch)]
        inputs = tokenizer(texts, padding=True, truncation=True, max_length=theirs.max_seq_length, return_tensors="np")
        worst = np.maximum(worst, np.abs(ours(**inputs) - theirs.encode(texts)).max())
    print(f"largest difference on batches of 1 to 64: {worst:.1e}")
    return worst < 1e-4


def transcript(options: argparse.Namespace) -> bool:
    processor: Any = transformers.AutoProcessor.from_pretrained(options.source)
    with wave.open(options.clip) as clip:
        samples = np.frombuffer(clip.readframes(-1), np.int16) / 32768
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(options.source).cuda()
    ours = devbound.Generator(options.package, 0).generate(features.numpy()).result()
    texts = [processor.decode(it, skip_special_tokens=True) for it in (ours, model.generate(features.cuda())[0])]
    print(f"devbound:     {texts[0]!r}\ntransformers: {texts[1]!r}")
    return texts[0] == texts[1]


if __name__ == "__main__":
    checks = {it.__name__: it for it in (greedy, throughput, embeddings, transcript)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("source", help="the model's name or folder")
    parser.add_argument("package", help="what devbound-export made of it")
    parser.add_argument("--clip", default="clip.wav", help="for transcript: one channel of 16 bits at 16 kHz")
    parsed = parser.parse_args()
    sys.exit(not checks[parsed.check](parsed))
