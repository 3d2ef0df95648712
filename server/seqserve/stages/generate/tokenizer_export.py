"""Exports transformers' tokenizer as JSON, so that the front can tokenize without transformers."""

import json
import re
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

# In both patterns, the group that matches is the language's code.
# mBART, NLLB and M2M100 frame every input with a token such as de_DE, deu_Latn or __de__.
_FRAMING_LANGUAGE = re.compile(r"([a-z]{2}_[A-Z]{2})|([a-z]{3}_[A-Z][a-z]{3})|__([a-z]{2,3})__")
# Marian and MADLAD read the target language from the start of the text, as >>de<< or <2de>.
_LEADING_LANGUAGE = re.compile(r">>([a-z]{2,3}(?:_\w+)?)<<|<2([a-z]{2,3}(?:[_-]\w+)?)>")


def export_tokenizer(tokenizer: Any, folder: str, model_type: str) -> dict[str, Any]:
    """Return what the front builds its tokenizer from.

    A Rust tokenizer is exported as AutoTokenizer built it, because the folder's tokenizer.json can
    tokenize differently. For any other kind, the front gets the folder and the class's name.
    """
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend:
        origin = {"backend": _export_backend(backend, tokenizer.unk_token_id)}
    else:
        origin = {"folder": folder, "kind": type(tokenizer).__name__}

    spaced_ids = tokenizer("a . a", add_special_tokens=False)["input_ids"]
    uncleaned = tokenizer.decode(spaced_ids, clean_up_tokenization_spaces=False)
    languages = _export_languages(tokenizer, model_type)
    framing_ids = {
        getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad", "cls", "sep")
    }
    language_ids = {token_id for _, token_id in languages["tokens"].values()}
    chat_template = tokenizer.chat_template
    return origin | {
        "cleans": tokenizer.decode(spaced_ids) != uncleaned,  # it drops spaces before punctuation
        "chat_template": chat_template if isinstance(chat_template, str) else None,
        "marks": {"bos_token": tokenizer.bos_token, "eos_token": tokenizer.eos_token},
        "hidden": sorted((framing_ids | language_ids) - {None}),  # the ids that no answer shows
        "languages": languages,
    }


def export_token_bytes(tokenizer: Any, hidden_ids: list[int]) -> str | None:
    """Return the JSON that a `Vocabulary` is built from, which has the bytes of each token.

    Return None if decoding is more than joining those bytes, since constraints then cannot work.
    """
    tokens = _token_bytes(tokenizer, hidden_ids)
    # Test that on two words, each of which is a token that starts a word and one that continues it.
    word_starts = [id_ for id_, token in enumerate(tokens) if re.fullmatch(rb" [!-~]*", token)]
    word_pieces = [id_ for id_, token in enumerate(tokens) if re.fullmatch(rb"[a-z]+", token)]
    if not word_starts:
        return None
    probe_ids = (word_starts[-1:] + word_pieces[-1:]) * 2
    joined = b"".join(tokens[id_] for id_ in probe_ids).decode()
    decoded = tokenizer.decode(probe_ids, clean_up_tokenization_spaces=False)
    if decoded not in (joined, joined[1:]):
        return None

    framing_ids = tokenizer("")["input_ids"]
    starts_with_bos = len(framing_ids) > 1 and framing_ids[0] == tokenizer.bos_token_id
    return json.dumps(
        {
            "tokens": [token.decode("latin-1") for token in tokens],
            "drops_first_space": decoded != joined,
            "opener": framing_ids[0] if starts_with_bos else None,
        }
    )


def _token_bytes(tokenizer: Any, hidden_ids: list[int]) -> list[bytes]:
    """Return the bytes that each of the decoder's tokens writes. A special token writes none."""
    target_names = getattr(tokenizer, "decoder", None)  # Marian has its target side's here
    if isinstance(target_names, dict):
        names = target_names
    else:
        names = {id_: name for name, id_ in tokenizer.get_vocab().items()}
    added_special = [id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special]
    silent_ids = {*hidden_ids, *tokenizer.all_special_ids, *added_special}
    backend = getattr(tokenizer, "backend_tokenizer", None)
    decoder_kind = repr(backend.decoder) if backend else type(tokenizer).__name__
    byte_by_letter = {letter: byte for byte, letter in bytes_to_unicode().items()}

    def to_bytes(name: str) -> bytes:
        if "ByteLevel" in decoder_kind and byte_by_letter.keys() >= set(name):
            return bytes(byte_by_letter[letter] for letter in name)
        if "ByT5" in decoder_kind and len(name) == 1:
            return name.encode("latin-1")
        if "ByteFallback" in decoder_kind and re.fullmatch("<0x..>", name):
            return bytes.fromhex(name[3:5])
        return name.replace("▁", " ").encode()

    return [
        b"" if id_ in silent_ids else to_bytes(names.get(id_, "")) for id_ in range(max(names) + 1)
    ]


def _export_backend(backend: Any, unknown_id: int | None) -> str:
    """Return a Rust tokenizer's JSON, with the true id of its unknown token.

    T5Tokenizer takes that id to be 2 in every vocabulary. In MADLAD's, 2 is the end token.
    """
    serialised: str = backend.to_str()
    if type(backend.model).__name__ != "Unigram" or unknown_id is None:
        return serialised
    spec = json.loads(serialised)
    if unknown_id < len(spec["model"]["vocab"]):
        spec["model"]["unk_id"] = unknown_id
    return json.dumps(spec)


def _export_languages(tokenizer: Any, model_type: str) -> dict[str, Any]:
    """Return how the model is told its languages.

    "tokens" has the text and the id of each language's token, by its code. "target" says where the
    target language's token goes: it is the decoder's "start" token, its "first" output token, or
    the beginning of the input "text". "only" has the fixed languages of a Marian model.
    """
    vocabulary = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})

    def language_tokens(pattern: re.Pattern[str]) -> dict[str, tuple[str, int]]:
        tokens = {}
        for token, token_id in vocabulary.items():
            if match := pattern.fullmatch(token):
                assert match.lastindex is not None
                tokens[match[match.lastindex]] = (token, token_id)
        return tokens

    framing_tokens = language_tokens(_FRAMING_LANGUAGE)
    language_ids = {token_id for _, token_id in framing_tokens.values()}
    framing_ids = tokenizer("")["input_ids"]
    if language_ids.intersection(framing_ids):
        is_start_token = model_type == "mbart" and framing_ids[-1] in language_ids
        return {"tokens": framing_tokens, "target": "start" if is_start_token else "first"}
    fixed = {}
    if model_type == "marian":
        fixed = {side: getattr(tokenizer, f"{side}_lang", None) for side in ("source", "target")}
    return {"tokens": language_tokens(_LEADING_LANGUAGE), "target": "text", "only": fixed}
