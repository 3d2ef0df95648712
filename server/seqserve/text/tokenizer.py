"""The generator's tokenizer, as the front runs it, without torch.

A worker exports what the front needs of transformers' tokenizer, and `load_tokenizer` builds one of
two classes from that. Neither has any state that a request can change, so threads share them.

A control token is a special token or an entity marker. `encode` reads "</s>" in a text as one, as
transformers does. `encode_plain` reads it as four characters, which is how a caller's text is read.
"""

import copy
import hashlib
import json
import logging
import re
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any
from weakref import WeakValueDictionary

import tokenizers

from seqserve.text.offsets import Span, locate

# Searching a longer text for control tokens would hold the GIL, and so hold up other requests.
_MAX_SEARCHED_CHARS = 2000


@dataclass
class Tokens:
    """A text's token ids, and where in the text each token is."""

    ids: list[int]
    spans: list[Span]

    def append(self, id_: int, span: Span) -> None:
        self.ids.append(id_)
        self.spans.append(span)

    def extend(self, tokens: "Tokens", offset: int) -> None:
        """Append the tokens of the stretch of the text that starts at `offset`."""
        self.ids += tokens.ids
        self.spans += [(start + offset, end + offset) for start, end in tokens.spans]


class Tokenizer(ABC):
    """What the front needs of a tokenizer, whichever library is behind it."""

    start_ids: list[int]  # the ids that the model wants before every input
    end_ids: list[int]  # and after it
    controls: dict[int, str]  # the text of each control token, by id
    unknown_id: int | None  # the id of the unknown token
    hidden: frozenset[int] = frozenset()  # start, end, padding and language tokens: never shown

    @cached_property
    def token_texts(self) -> dict[int, str]:
        """The detokenizer's memo of each token's text."""
        return {}

    @abstractmethod
    def encode(self, text: str) -> Tokens:
        """Tokenize as transformers would, but add no start or end tokens."""

    @abstractmethod
    def encode_plain(self, text: str) -> Tokens:
        """Tokenize as `encode` does, but read what looks like a control token as plain text."""

    @abstractmethod
    def _decode(self, ids: list[int], skip_special: bool) -> str: ...

    def encode_answer(self, text: str, special_tokens: bool = False) -> list[int]:
        """Return the ids that the decoder would write for a text, with no start or end tokens."""
        encode = self.encode if special_tokens else self.encode_plain
        return encode(text).ids

    def unknown_spans(self, text: str, special_tokens: bool) -> list[Span]:
        """Return the stretches of a text that become the unknown token."""
        encode = self.encode if special_tokens else self.encode_plain
        tokens = encode(text)
        pairs = zip(tokens.ids, tokens.spans, strict=True)
        return [span for id_, span in pairs if id_ == self.unknown_id]

    def decode(self, ids: list[int], sentinels: bool = False) -> str:
        """Return the text of these ids, without special tokens.

        With `sentinels`, special tokens such as T5's <extra_id_0> stay, and only hidden ones go.
        """
        shown_ids = [id_ for id_ in ids if id_ not in self.hidden]
        return self._decode(shown_ids, skip_special=not sentinels)

    def is_shown(self, id_: int, sentinels: bool = False) -> bool:
        """Return whether `decode` keeps this token."""
        is_ordinary = id_ not in self.controls and id_ not in self.hidden
        return is_ordinary or bool(self.decode([id_], sentinels))


# Models with the same tokenizer share one copy, since T5's takes 50 MiB.
_shared_tokenizers: WeakValueDictionary[bytes, Tokenizer] = WeakValueDictionary()


def load_tokenizer(exported: dict[str, Any], markers: Collection[str] = ()) -> Tokenizer:
    """Return the tokenizer that a worker exported. `markers` are the entity markers."""
    hidden = frozenset(exported.get("hidden", ()))
    if "backend" not in exported:
        # It is read from a folder whose files may change, so it is not shared.
        return PythonTokenizer(exported["kind"], exported["folder"], markers, hidden)

    key = hashlib.sha256(json.dumps([exported, list(markers)]).encode()).digest()
    if (tokenizer := _shared_tokenizers.get(key)) is not None:
        return tokenizer
    return _shared_tokenizers.setdefault(key, RustTokenizer(exported["backend"], markers, hidden))


class RustTokenizer(Tokenizer):
    """A tokenizer from the `tokenizers` library, as most models have. `backend` is its JSON.

    Switching one library object between modes would not be safe among threads, so there are up to
    three: one that never finds control tokens, one that does, and a small one that only decodes.
    """

    def __init__(self, backend: str, markers: Collection[str], hidden: frozenset[int]) -> None:
        self._backend = backend
        self.hidden = hidden
        spec = json.loads(backend)
        model = spec["model"]
        control_tokens = [
            token
            for token in spec["added_tokens"]
            if token["special"] or token["content"] in markers
        ]
        self.controls = {token["id"]: token["content"] for token in control_tokens}
        self._decoder = _build_small_decoder(spec) or self._with_controls
        if "unk_id" in model:
            self.unknown_id = model["unk_id"]
        else:
            self.unknown_id = self._decoder.token_to_id(model.get("unk_token") or "")

        # From here on, `spec` is changed into that of the tokenizer that finds no control tokens.
        for token in control_tokens:
            token["special"] = True
            if model["type"] == "Unigram" and token["id"] < len(model["vocab"]):
                # T5's vocabulary also has "</s>" as an ordinary piece. A piece with a space in it
                # can never match, so this name takes it out of use.
                unmatchable = f" {token['id']} "
                token["content"] = unmatchable
                model["vocab"][token["id"]][0] = unmatchable
        self._plain = _build(spec)
        sample = self._plain.encode("a")
        self.start_ids, self.end_ids = _surrounding_ids(sample.ids, sample.special_tokens_mask)
        self._plain.post_processor = None  # besides adding those ids, it would trim the spans
        self._plain.encode_special_tokens = True

    def encode(self, text: str) -> Tokens:
        if len(text) > _MAX_SEARCHED_CHARS or self._has_control_token(text):
            return _encode(self._with_controls, text)
        return _encode(self._plain, text)

    def encode_plain(self, text: str) -> Tokens:
        return _encode(self._plain, text)

    def _decode(self, ids: list[int], skip_special: bool) -> str:
        return str(self._decoder.decode(ids, skip_special_tokens=skip_special))

    def _has_control_token(self, text: str) -> bool:
        """Return whether the text has one, either as it is or once it is normalized."""
        normalizer = self._plain.normalizer
        normalized = normalizer.normalize_str(text) if normalizer else ""
        both_forms = f"{text} {normalized}"
        return any(control in both_forms for control in self.controls.values())

    @cached_property
    def _with_controls(self) -> tokenizers.Tokenizer:
        """The tokenizer that finds control tokens. Few texts need it, and T5's takes 35 MiB."""
        return _build(json.loads(self._backend) | {"post_processor": None})


def _build(spec: dict[str, Any]) -> tokenizers.Tokenizer:
    spec = spec | {"truncation": None, "padding": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    # BPE and Unigram cache words for each thread, and unique words fill 64 MB in every one.
    if resize_cache := getattr(tokenizer.model, "_resize_cache", None):
        resize_cache(0)
    return tokenizer


def _build_small_decoder(spec: dict[str, Any]) -> tokenizers.Tokenizer | None:
    """Return a Unigram tokenizer without its large trie, which decoding does not need.

    Returns None for any other kind, and for a vocabulary that has the same piece twice.
    """
    model = spec["model"]
    if model["type"] != "Unigram":
        return None
    ids_by_piece = {piece: id_ for id_, (piece, _score) in enumerate(model["vocab"])}
    if len(ids_by_piece) < len(model["vocab"]):
        return None
    return _build(spec | {"model": {"type": "WordLevel", "vocab": ids_by_piece, "unk_token": ""}})


def _encode(tokenizer: tokenizers.Tokenizer, text: str) -> Tokens:
    # Unlike `encode`, `encode_batch` releases the GIL.
    (encoding,) = tokenizer.encode_batch([text], add_special_tokens=False)
    return Tokens(encoding.ids, encoding.offsets)


def _surrounding_ids(ids: list[int], special_mask: list[int]) -> tuple[list[int], list[int]]:
    """Return the special ids before an encoded text, and those after it."""
    text_indexes = [index for index, is_special in enumerate(special_mask) if not is_special]
    return ids[: text_indexes[0]], ids[text_indexes[-1] + 1 :]


class PythonTokenizer(Tokenizer):
    """transformers' own tokenizer, for the few models, such as Marian and ByT5, with no Rust one.

    It gives no offsets, so they are found by looking for each token in the text.
    """

    def __init__(
        self, class_name: str, folder: str, markers: Collection[str], hidden: frozenset[int]
    ) -> None:
        self._tokenizer = _load_without_torch(class_name, folder)
        self.hidden = hidden
        sample = self._tokenizer("a", return_special_tokens_mask=True)
        special_mask = sample["special_tokens_mask"]
        self.start_ids, self.end_ids = _surrounding_ids(sample["input_ids"], special_mask)
        control_texts = {*self._tokenizer.all_special_tokens, *markers}
        self.controls = {
            id_: token.content
            for id_, token in self._tokenizer.added_tokens_decoder.items()
            if token.special or token.content in control_texts
        }
        self.unknown_id = self._tokenizer.unk_token_id

    def encode(self, text: str) -> Tokens:
        ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        # Find each control token in the text, and then the ordinary tokens in the run before it.
        tokens = Tokens([], [])
        run_start = 0  # in `ids`
        position = 0  # in `text`
        for index, id_ in enumerate(ids):
            if id_ in self.controls and id_ != self.unknown_id:
                control = self.controls[id_]
                start = max(text.find(control, position), position)
                tokens.extend(self._locate(ids[run_start:index], text[position:start]), position)
                run_start = index + 1
                position = start + len(control)
                tokens.append(id_, (start, position))
        tokens.extend(self._locate(ids[run_start:], text[position:]), position)
        return tokens

    def encode_plain(self, text: str) -> Tokens:
        pieces = self._tokenizer.tokenize(text, split_special_tokens=True)
        return self._locate(self._tokenizer.convert_tokens_to_ids(pieces), text, pieces)

    def encode_answer(self, text: str, special_tokens: bool = False) -> list[int]:
        pieces = self._target_tokenizer.tokenize(text, split_special_tokens=not special_tokens)
        return list(self._target_tokenizer.convert_tokens_to_ids(pieces))

    def unknown_spans(self, text: str, special_tokens: bool) -> list[Span]:
        """Return the unknown characters, or the whole word where no single one is to blame."""
        encode = self.encode if special_tokens else self.encode_plain

        @cache
        def has_unknown(substring: str) -> bool:
            return self.unknown_id in encode(substring).ids

        spans: list[Span] = []
        for word in re.finditer(r"\S+", text):
            if has_unknown(word[0]):
                offsets = range(word.start(), word.end())
                characters = [(at, at + 1) for at in offsets if has_unknown(text[at])]
                spans += characters or [word.span()]
        return spans

    def _decode(self, ids: list[int], skip_special: bool) -> str:
        text: str = self._tokenizer.decode(
            ids, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False
        )
        return text

    def _locate(self, ids: list[int], text: str, pieces: list[str] | None = None) -> Tokens:
        """Pair the ids of a text that has no control tokens with their spans in it."""
        # The pieces come from the text, and not from the ids. A Marian model can have two
        # vocabularies, and would look the ids up in the target's.
        pieces = pieces or self._tokenizer.tokenize(text, split_special_tokens=True)
        if len(pieces) != len(ids):
            pieces = ["\0"] * len(ids)  # none will match, so the ids share the text evenly
        return Tokens(ids, locate([piece.replace("▁", " ") for piece in pieces], text))

    @cached_property
    def _target_tokenizer(self) -> Any:
        """A copy in Marian's target mode. Other threads need the original in its source mode."""
        tokenizer = copy.copy(self._tokenizer)
        if hasattr(tokenizer, "spm_target"):
            tokenizer._switch_to_target_mode()
        return tokenizer


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()


def _load_without_torch(class_name: str, folder: str) -> Any:
    """Load a transformers tokenizer while torch is hidden, or transformers would import it."""
    modules: dict[str, Any] = sys.modules
    if "transformers" not in modules:  # otherwise it has already looked for torch
        modules.setdefault("torch", None)  # None makes an import fail
    logging.getLogger("transformers").addFilter(_is_not_about_torch)
    try:
        import transformers

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*sacremoses")  # Marian's tokenizer never uses it
            return getattr(transformers, class_name).from_pretrained(folder)
    finally:
        if "torch" in modules and modules["torch"] is None:
            del modules["torch"]
