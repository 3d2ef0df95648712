"""What the front needs to know of transformers' tokenizer, as JSON."""

import json
import re
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

# mBART, NLLB and M2M100 put one of these around every input.
_FRAMING = re.compile(r"([a-z]{2}_[A-Z]{2})|([a-z]{3}_[A-Z][a-z]{3})|__([a-z]{2,3})__")
# Marian and MADLAD read the target language from the start of the text.
_LEADING = re.compile(r">>([a-z]{2,3}(?:_\w+)?)<<|<2([a-z]{2,3}(?:[_-]\w+)?)>")


def export(tokenizer: Any, folder: str, model_type: str) -> dict[str, Any]:
    """AutoTokenizer's own backend: the folder's tokenizer.json can tokenize differently."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    kind = {"folder": folder, "kind": type(tokenizer).__name__}
    spaced = tokenizer("a . a", add_special_tokens=False)["input_ids"]
    plain = tokenizer.decode(spaced, clean_up_tokenization_spaces=False)
    languages = _languages(tokenizer, model_type)
    frames = (getattr(tokenizer, f"{n}_token_id") for n in ("bos", "eos", "pad", "cls", "sep"))
    hidden = {*frames, *(id_ for _, id_ in languages["tokens"].values())} - {None}
    return ({"backend": _backend(backend, tokenizer.unk_token_id)} if backend else kind) | {
        "cleans": tokenizer.decode(spaced) != plain,
        "chat_template": template if isinstance(template := tokenizer.chat_template, str) else None,
        "marks": {f"{n}_token": getattr(tokenizer, f"{n}_token") for n in ("bos", "eos")},
        "hidden": sorted(hidden),
        "languages": languages,
    }


def _backend(backend: Any, unknown: int | None) -> str:
    """T5Tokenizer takes every vocabulary's unknown token to be 2. In MADLAD's, that is the end."""
    text: str = backend.to_str()
    if type(backend.model).__name__ != "Unigram" or unknown is None:
        return text
    spec = json.loads(text)
    if unknown < len(spec["model"]["vocab"]):
        spec["model"]["unk_id"] = unknown
    return json.dumps(spec)


def written(tokenizer: Any, hidden: list[int]) -> str | None:
    """Each token's bytes, if an answer is just those joined. A Vocabulary reads this."""
    ids = getattr(tokenizer, "decoder", None)  # Marian's target side
    names = ids if isinstance(ids, dict) else {i: t for t, i in tokenizer.get_vocab().items()}
    added = tokenizer.added_tokens_decoder
    silent = {*hidden, *tokenizer.all_special_ids, *(i for i in added if added[i].special)}
    backend = getattr(tokenizer, "backend_tokenizer", None)
    kind = repr(backend.decoder) if backend else type(tokenizer).__name__
    letters = {letter: byte for byte, letter in bytes_to_unicode().items()}

    def as_bytes(id_: int) -> bytes:
        name: str = "" if id_ in silent else names.get(id_, "")
        if "ByteLevel" in kind and letters.keys() >= set(name):
            return bytes(letters[letter] for letter in name)
        if "ByT5" in kind and len(name) == 1:
            return name.encode("latin-1")
        if "ByteFallback" in kind and re.fullmatch("<0x..>", name):
            return bytes.fromhex(name[3:5])
        return name.replace("▁", " ").encode()

    tokens = [as_bytes(id_) for id_ in range(max(names) + 1)]
    spaced = [i for i, token in enumerate(tokens) if re.fullmatch(rb" [!-~]*", token)][-1:]
    letter = [i for i, token in enumerate(tokens) if re.fullmatch(rb"[a-z]+", token)][-1:]
    probe = (spaced + letter) * 2
    joined = b"".join(tokens[id_] for id_ in probe).decode()
    decoded = tokenizer.decode(probe, clean_up_tokenization_spaces=False)
    if not spaced or decoded not in (joined, joined[1:]):
        return None
    first, *others = tokenizer("")["input_ids"] or [None]
    return json.dumps(
        {
            "tokens": [token.decode("latin-1") for token in tokens],
            "drops_first_space": decoded != joined,
            "opener": first if others and first == tokenizer.bos_token_id else None,
        }
    )


def _languages(tokenizer: Any, model_type: str) -> dict[str, Any]:
    """`target` says where that language's token goes, and `tokens` has each code's text and id."""
    vocabulary = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})

    def matching(pattern: re.Pattern[str]) -> dict[str, tuple[str, int]]:
        matches = (pattern.fullmatch(token) for token in vocabulary)
        return {m[m.lastindex or 0]: (m[0], vocabulary[m[0]]) for m in matches if m}

    tokens, framed = matching(_FRAMING), tokenizer("")["input_ids"]
    ids = {id_ for _, id_ in tokens.values()}
    if ids.intersection(framed):
        target = "start" if model_type == "mbart" and framed[-1] in ids else "first"
        return {"tokens": tokens, "target": target}
    pair = {side: getattr(tokenizer, f"{side}_lang", None) for side in ("source", "target")}
    only = pair if model_type == "marian" else {}
    return {"tokens": matching(_LEADING), "target": "text", "only": only}
