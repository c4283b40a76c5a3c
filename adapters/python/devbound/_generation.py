"""Generates tokens for conversations that join and leave one running batch. It uses only the package's public calls."""

import json
import math
import operator
import random
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ._dlpack import DeviceArray, empty
from ._model import StrPath, load
from .errors import Error, InvalidArgumentError, InvalidFileError, InvalidHandleError, StateSpoiledError

# Each entry under it is JSON.
METADATA_PREFIX = "devbound.generation."
VERSION = 1

FinishReason = Literal["stop", "length", "context", "cancelled", "failed"]

# Prompts are padded to a power of two from this up, so that few shapes need a plan.
_SHORTEST_PROMPT = 32


@dataclass(eq=False)
class _Conversation:
    # The method that starts it in a slot, and that method's first input.
    method: str
    opening: NDArray[Any]
    # Where its next token goes.
    position: int
    most_tokens: float
    stop_tokens: frozenset[int]
    temperature: float
    top_k: int
    top_p: float
    numbers: random.Random
    # Takes the place of the model's first token.
    first_token: int | None = None
    tokens: list[int] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    failure: Error | None = None

    def finish(self, reason: FinishReason) -> None:
        self.finish_reason = self.finish_reason or reason

    def fail(self, failure: Error) -> None:
        if not self.finish_reason:
            self.failure = failure
            self.finish("failed")


class Generation:
    """The tokens of one answer. Iterating gives each as it comes, and runs the whole batch meanwhile.

    One that is dropped leaves the batch.
    """

    def __init__(self, generator: "Generator", conversation: _Conversation) -> None:
        self._generator = generator
        self._conversation = conversation
        weakref.finalize(self, conversation.finish, "cancelled")

    @property
    def tokens(self) -> list[int]:
        """Those so far. A stop token is the last of them."""
        return list(self._conversation.tokens)

    @property
    def finish_reason(self) -> FinishReason | None:
        """None while it runs. `length` means `max_new_tokens`, and `context` the end of the cache."""
        return self._conversation.finish_reason

    def cancel(self) -> None:
        self._conversation.finish("cancelled")

    def __iter__(self) -> Iterator[int]:
        count = 0
        while self._generator._await_token(self._conversation, count):
            yield self._conversation.tokens[count]
            count += 1

    def result(self) -> list[int]:
        """Runs until it has finished, and returns all its tokens."""
        return list(self)


class Generator:
    """Loads a package that `export_pretrained` made for text generation or speech. Any thread may use it.

    `options` are those of `load`.
    """

    def __init__(self, path: StrPath, device: int | str, **options: Any) -> None:
        # Nobody else has the model, so nothing else writes its cache.
        self._model = load(path, device, **options)
        self._methods = dict(self._model.methods)
        metadata = self._methods["decode"].metadata if "decode" in self._methods else {}
        ours = [key for key in metadata if key.startswith(METADATA_PREFIX)]
        notes = {key.removeprefix(METADATA_PREFIX): json.loads(metadata[key]) for key in ours}
        if notes.get("version") != VERSION:
            self._model.close()
            found = f"is for version {notes.get('version')} of Generator" if notes else "was not made for Generator"
            raise InvalidFileError(f"{path} {found}; export the model with this devbound's export_pretrained")
        self.slots: int = notes["slots"]
        self.context: int = notes["context"]
        self.stop_tokens = frozenset[int](notes["stop_tokens"])
        self._vocabulary: int = notes["vocabulary"]
        self._languages: dict[str, int] = notes.get("languages", {})
        self._waiting: deque[_Conversation] = deque()
        self._running: list[_Conversation | None] = [None] * self.slots
        # They stay on the GPU. There is an array for each number of rows.
        self._logits: dict[int, DeviceArray] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def generate(
        self,
        prompt: Any,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        language: str | None = None,
    ) -> Generation:
        """Queues a conversation, which joins the batch as soon as a slot is free.

        `prompt` is the token ids, or for speech the clip's features. A `temperature` of 0 takes the best token, and a
        `top_k` of 0 sets no limit. `stop_tokens` replace the model's own. `language`, such as `"en"`, is for speech,
        and is otherwise detected.
        """
        if not (0 <= temperature < math.inf and operator.index(top_k) >= 0 and 0 < top_p <= 1):
            raise InvalidArgumentError("temperature and top_k must be 0 or more, and top_p above 0 and at most 1")
        if max_new_tokens is not None and operator.index(max_new_tokens) < 1:
            raise InvalidArgumentError(f"max_new_tokens is {max_new_tokens}, but must be 1 or more")
        if language is not None and language not in self._languages:
            raise InvalidArgumentError(f"language is {language!r}, but the model has {list(self._languages)}")
        conversation = _Conversation(
            *(self._open_speech(prompt) if "encode" in self._methods else self._open_text(prompt)),
            most_tokens=max_new_tokens or math.inf,
            stop_tokens=self.stop_tokens if stop_tokens is None else frozenset(map(operator.index, stop_tokens)),
            temperature=temperature,
            top_k=min(top_k, self._vocabulary),
            top_p=top_p,
            numbers=random.Random(seed),
            first_token=None if language is None else self._languages[language],
        )
        self._waiting.append(conversation)
        return Generation(self, conversation)

    def _open_text(self, prompt: Any) -> tuple[str, NDArray[Any], int]:
        tokens = np.asarray(prompt)
        tokens = tokens[0] if tokens.ndim == 2 and len(tokens) == 1 else tokens
        if tokens.ndim != 1 or tokens.dtype.kind not in "iu" or not tokens.size:
            raise InvalidArgumentError("the prompt must be one list of token ids, with at least one")
        if len(tokens) > self.context:
            raise InvalidArgumentError(f"the prompt has {len(tokens)} tokens, but the cache holds {self.context}")
        if tokens.min() < 0 or tokens.max() >= self._vocabulary:
            raise InvalidArgumentError(f"the prompt has a token outside 0 to {self._vocabulary - 1}")
        padded = np.full((1, _rounded_up(max(len(tokens), _SHORTEST_PROMPT), self.context)), -1, np.int64)
        padded[0, : len(tokens)] = tokens
        return "prefill", padded, len(tokens)

    def _open_speech(self, features: Any) -> tuple[str, NDArray[Any], int]:
        features = np.array(np.asarray(features), np.float32, ndmin=3)
        wanted = self._methods["encode"].inputs[0].max_shape
        if features.shape != wanted:
            raise InvalidArgumentError(f"the features have the shape {features.shape}, but the model takes {wanted}")
        return "encode", features, 1

    def prepare(self) -> None:
        """Tunes now for every size of batch and prompt. Otherwise each is only planned, at its first use."""
        for rows in _sizes_from(1, self.slots):
            self._methods["decode"].prepare(*np.zeros((2, rows), np.int64))
        slot = np.zeros(1, np.int64)
        if encode := self._methods.get("encode"):
            encode.prepare(np.zeros(encode.inputs[0].max_shape or (), np.float32), slot)
        for length in [] if encode else _sizes_from(_SHORTEST_PROMPT, self.context):
            self._methods["prefill"].prepare(np.zeros((1, length), np.int64), slot)

    def step(self) -> bool:
        """Lets waiting conversations in, and gives each running one a token. False if there was none of either."""
        with self._lock:
            return self._step()

    def _await_token(self, conversation: _Conversation, index: int) -> bool:
        """False if it finishes without that token."""
        while index >= len(conversation.tokens):
            with self._lock:
                if index < len(conversation.tokens):
                    break
                if conversation.failure:
                    raise conversation.failure
                if conversation.finish_reason:
                    return False
                self._step()
        return True

    def _step(self) -> bool:
        if self._is_closed:
            raise InvalidHandleError("the generator is closed")
        try:
            has_admitted = self._admit()
            return self._decode() or has_admitted
        except Error as failure:
            # A call may have written any slot's cache halfway. One with no token yet has lost nothing.
            for conversation in self._running:
                if conversation and conversation.tokens:
                    conversation.fail(failure)
            self._model.reset()
            return True

    def _admit(self) -> bool:
        """Into the lowest free slots, since a step computes all slots up to the last one in use."""
        has_admitted = False
        for slot in range(self.slots):
            while self._waiting and ((holder := self._running[slot]) is None or holder.finish_reason):
                self._running[slot] = self._waiting.popleft()
            # One that Ctrl-C has interrupted here is started again.
            if (conversation := self._running[slot]) and not conversation.finish_reason and not conversation.tokens:
                self._start(conversation, slot)
                has_admitted = True
        return has_admitted

    def _start(self, conversation: _Conversation, slot: int) -> None:
        try:
            [token] = self._choose(conversation.method, [conversation], conversation.opening, np.array([slot]))
        except StateSpoiledError:
            raise
        except Error as failure:
            # The others go on. If this call has harmed the cache, the library refuses the next one.
            conversation.fail(failure)
        else:
            self._give(conversation, token if conversation.first_token is None else conversation.first_token)

    def _decode(self) -> bool:
        running = [None if it is None or it.finish_reason else it for it in self._running]
        used = max((slot + 1 for slot, conversation in enumerate(running) if conversation), default=0)
        if not used:
            return False
        # A free slot gets token 0 at position 0, which its next conversation overwrites.
        rows = running[: _rounded_up(used, self.slots)]
        tokens = np.array([it.tokens[-1] if it else 0 for it in rows])
        positions = np.array([it.position + len(it.tokens) - 1 if it else 0 for it in rows])
        for conversation, token in zip(rows, self._choose("decode", rows, tokens, positions), strict=True):
            if conversation:
                self._give(conversation, token)
        return True

    def _choose(self, method: str, rows: list[_Conversation | None], *inputs: NDArray[Any]) -> list[int]:
        """Calls the method, and returns each row's next token."""
        if len(rows) not in self._logits:
            self._logits[len(rows)] = empty((len(rows), self._vocabulary), "float32", self._model.device)
        logits, tokens = self._logits[len(rows)], np.empty(len(rows), np.int64)
        self._methods[method](*inputs, out={"next_tokens": tokens, "logits": logits})
        if any(it and it.temperature for it in rows):
            temperature = np.array([it.temperature if it else 0 for it in rows], np.float32)
            top_k = np.array([it.top_k if it else 0 for it in rows], np.int64)
            top_p = np.array([it.top_p if it else 1 for it in rows], np.float32)
            uniform = np.array([it.numbers.random() if it else 0 for it in rows], np.float32)
            self._methods["sample"](logits, temperature, top_k, top_p, uniform, out={"next_tokens": tokens})
        return tokens.tolist()

    def _give(self, conversation: _Conversation, token: int) -> None:
        if conversation.finish_reason:
            return
        conversation.tokens.append(token)
        if token in conversation.stop_tokens:
            conversation.finish("stop")
        elif len(conversation.tokens) >= conversation.most_tokens:
            conversation.finish("length")
        elif conversation.position + len(conversation.tokens) > self.context:
            conversation.finish("context")

    def close(self) -> None:
        """Cancels every conversation, and frees the model."""
        with self._lock:
            self._is_closed = True
            for conversation in [*self._running, *self._waiting]:
                if conversation:
                    conversation.finish("cancelled")
            self._logits.clear()
            self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _sizes_from(least: int, most: int) -> list[int]:
    return sorted({_rounded_up(count, most) for count in range(least, max(least, most) + 1)})


def _rounded_up(count: int, most: int) -> int:
    return min(1 << (count - 1).bit_length(), most)
