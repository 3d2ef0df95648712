"""The generator's tokenizer, in the front. It has no state that a request can change."""

import copy
import hashlib
import json
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any
from weakref import WeakValueDictionary

import tokenizers

from seqserve.text.offsets import Span as Span
from seqserve.text.offsets import locate

_SHORT = 2000  # characters, which can be searched for control tokens without holding up others


@dataclass
class Tokens:
    ids: list[int]
    spans: list[Span]  # of the text, one a token

    def extend(self, other: "Tokens", offset: int) -> None:
        self.ids += other.ids
        self.spans += [(start + offset, end + offset) for start, end in other.spans]


class Tokenizer(ABC):
    before: list[int]  # what the model wants around every input
    after: list[int]
    controls: dict[int, str]  # special tokens and entity markers
    unknown: int | None
    hidden: frozenset[int] = frozenset()  # start, end, padding and language tokens

    @abstractmethod
    def encode(self, text: str) -> Tokens:
        """As transformers would, less `before` and `after`."""

    @abstractmethod
    def encode_plain(self, text: str) -> Tokens:
        """The same, but what looks like a control token is spelt out."""

    @abstractmethod
    def _decode(self, ids: list[int], skips_special: bool) -> str: ...

    def encode_answer(self, text: str, special_tokens: bool = False) -> list[int]:
        """As the decoder would write it, less its framing."""
        return (self.encode if special_tokens else self.encode_plain)(text).ids

    def unknown_spans(self, text: str, special_tokens: bool) -> list[Span]:
        tokens = (self.encode if special_tokens else self.encode_plain)(text)
        return [at for id_, at in zip(tokens.ids, tokens.spans, strict=True) if id_ == self.unknown]

    def decode(self, ids: list[int], sentinels: bool = False) -> str:
        """Without special tokens, or with `sentinels` without the hidden ones."""
        return self._decode([id_ for id_ in ids if id_ not in self.hidden], not sentinels)

    def is_shown(self, id_: int, sentinels: bool = False) -> bool:
        is_plain = id_ not in self.controls and id_ not in self.hidden
        return is_plain or bool(self.decode([id_], sentinels))


_in_use: WeakValueDictionary[bytes, Tokenizer] = WeakValueDictionary()


def load_tokenizer(exported: dict[str, Any], markers: Collection[str] = ()) -> Tokenizer:
    """Models with the same one share it, since T5's takes 50 MiB."""
    key = hashlib.sha256(json.dumps([exported, [*markers]]).encode()).digest()
    if (tokenizer := _in_use.get(key)) is not None:
        return tokenizer
    if "backend" in exported:
        tokenizer = RustTokenizer(exported["backend"], markers)
    else:  # its folder's files may change, so it is not shared
        tokenizer = PythonTokenizer(exported["kind"], exported["folder"], markers)
    tokenizer.hidden = frozenset(exported.get("hidden", ()))
    return _in_use.setdefault(key, tokenizer) if "backend" in exported else tokenizer


class RustTokenizer(Tokenizer):
    def __init__(self, backend: str, markers: Collection[str]) -> None:
        self._backend = backend
        spec = json.loads(backend)
        model = spec["model"]
        added = [t for t in spec["added_tokens"] if t["special"] or t["content"] in markers]
        self.controls = {token["id"]: token["content"] for token in added}
        if is_unigram := model["type"] == "Unigram":  # decoding has no use for its large trie
            words = {piece: id_ for id_, (piece, _) in enumerate(model["vocab"])}
            model = {"type": "WordLevel", "vocab": words, "unk_token": ""}
        is_whole = is_unigram and len(words) == len(spec["model"]["vocab"])
        self._decoder = _build(spec | {"model": model}) if is_whole else self._with_controls
        self.unknown = spec["model"].get(
            "unk_id", self._decoder.token_to_id(model.get("unk_token") or "")
        )
        for token in added:
            token["special"] = True
            # T5's vocabulary has "</s>" as an ordinary piece too. No piece with a space can match.
            if is_unigram and token["id"] < len(spec["model"]["vocab"]):
                token["content"] = spec["model"]["vocab"][token["id"]][0] = f" {token['id']} "
        self._plain = _build(spec)
        framed = self._plain.encode("a")
        inside = [i for i, special in enumerate(framed.special_tokens_mask) if not special]
        self.before, self.after = framed.ids[: inside[0]], framed.ids[inside[-1] + 1 :]
        self._plain.post_processor = None  # it would also trim the spans
        self._plain.encode_special_tokens = True

    def encode(self, text: str) -> Tokens:
        if len(text) > _SHORT:
            return _encode(self._with_controls, text)
        normalizer = self._plain.normalizer
        forms = f"{text} {normalizer.normalize_str(text) if normalizer else ''}"
        has_control = any(control in forms for control in self.controls.values())
        return _encode(self._with_controls if has_control else self._plain, text)

    def encode_plain(self, text: str) -> Tokens:
        return _encode(self._plain, text)

    def _decode(self, ids: list[int], skips_special: bool) -> str:
        return str(self._decoder.decode(ids, skip_special_tokens=skips_special))

    @cached_property
    def _with_controls(self) -> tokenizers.Tokenizer:
        """Few texts need it, and T5's takes 35 MiB."""
        return _build(json.loads(self._backend) | {"post_processor": None})


def _build(spec: dict[str, Any]) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_str(
        json.dumps(spec | {"truncation": None, "padding": None})
    )
    # BPE and Unigram cache words for each thread, and unique words fill 64 MB in every one.
    if resize := getattr(tokenizer.model, "_resize_cache", None):
        resize(0)
    return tokenizer


def _encode(tokenizer: tokenizers.Tokenizer, text: str) -> Tokens:
    (encoding,) = tokenizer.encode_batch([text], add_special_tokens=False)  # releases the GIL
    return Tokens(encoding.ids, encoding.offsets)


class PythonTokenizer(Tokenizer):
    """For the few models, such as Marian and ByT5, whose tokenizer has no Rust backend."""

    def __init__(self, kind: str, folder: str, markers: Collection[str]) -> None:
        self._tokenizer = _load_without_torch(kind, folder)
        framed = self._tokenizer("a", return_special_tokens_mask=True)
        inside = [i for i, special in enumerate(framed["special_tokens_mask"]) if not special]
        ids = framed["input_ids"]
        self.before, self.after = ids[: inside[0]], ids[inside[-1] + 1 :]
        added = self._tokenizer.added_tokens_decoder.items()
        names = {*self._tokenizer.all_special_tokens, *markers}
        self.controls = {i: t.content for i, t in added if t.special or t.content in names}
        self.unknown = self._tokenizer.unk_token_id

    def encode(self, text: str) -> Tokens:
        ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        tokens = Tokens([], [])
        first = position = 0
        for index, id_ in enumerate(ids):
            if id_ in self.controls and id_ != self.unknown:
                start = max(text.find(self.controls[id_], position), position)
                tokens.extend(self._located(ids[first:index], text[position:start]), position)
                first, position = index + 1, start + len(self.controls[id_])
                tokens.extend(Tokens([id_], [(start, position)]), 0)
        tokens.extend(self._located(ids[first:], text[position:]), position)
        return tokens

    def encode_plain(self, text: str) -> Tokens:
        pieces = self._tokenizer.tokenize(text, split_special_tokens=True)
        return self._located(self._tokenizer.convert_tokens_to_ids(pieces), text, pieces)

    def encode_answer(self, text: str, special_tokens: bool = False) -> list[int]:
        pieces = self._target.tokenize(text, split_special_tokens=not special_tokens)
        return list(self._target.convert_tokens_to_ids(pieces))

    def unknown_spans(self, text: str, special_tokens: bool) -> list[Span]:
        """The characters that are unknown by themselves, or else the whole word."""
        encode = self.encode if special_tokens else self.encode_plain
        lacks = cache(lambda part: self.unknown in encode(part).ids)
        spans: list[Span] = []
        for word in re.finditer(r"\S+", text):
            if lacks(word[0]):
                spans += [(i, i + 1) for i in range(*word.span()) if lacks(text[i])] or [
                    word.span()
                ]
        return spans

    def _decode(self, ids: list[int], skips_special: bool) -> str:
        return str(
            self._tokenizer.decode(
                ids, skip_special_tokens=skips_special, clean_up_tokenization_spaces=False
            )
        )

    def _located(self, ids: list[int], text: str, pieces: list[str] | None = None) -> Tokens:
        # By the source's vocabulary, where a Marian model has two.
        pieces = pieces or self._tokenizer.tokenize(text, split_special_tokens=True)
        if len(pieces) != len(ids):
            pieces = ["\0"] * len(ids)
        return Tokens(ids, locate([piece.replace("▁", " ") for piece in pieces], text))

    @cached_property
    def _target(self) -> Any:
        """Marian's has a mode for each side, and requests on other threads need the source's."""
        target = copy.copy(self._tokenizer)
        if hasattr(target, "spm_target"):
            target._switch_to_target_mode()
        return target


def _load_without_torch(kind: str, folder: str) -> Any:
    """transformers imports torch wherever it is installed, unless it is hidden meanwhile."""
    modules: dict[str, Any] = sys.modules
    if "transformers" not in modules:  # else it has looked already
        modules.setdefault("torch", None)
    try:
        import transformers

        return getattr(transformers, kind).from_pretrained(folder)
    finally:
        if modules.get("torch", True) is None:
            del modules["torch"]
