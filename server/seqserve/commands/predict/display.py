"""Prints the result of one sentence for a person to read."""

import sys
from typing import Any

from seqserve.batch.results import RowResult
from seqserve.contract.errors import StartError


def print_result(result: RowResult) -> None:
    """Print any redacted text, the answers and the entities on stdout, and any warnings on stderr.

    Raises StartError if the sentence was refused.
    """
    if "error" in result:
        raise StartError(result["error"])
    if "redacted" in result:
        print(result["redacted"])
    for candidate in _candidates(result):
        print(_describe_candidate(candidate))
    for entity in result["entities"]:
        print(f"  {_describe_entity(entity)}")
    for message in _warning_messages(result):
        print(message, file=sys.stderr)


def _candidates(result: RowResult) -> list[dict[str, Any]]:
    if "candidates" in result:
        return list(result["candidates"])
    was_only_annotated = not result["usage"]["input_tokens"] and not result["answer"]
    return [] if was_only_annotated else [result]


def _describe_candidate(candidate: dict[str, Any]) -> str:
    scores = {"probability": candidate.get("probability")} | candidate["score"]
    notes = [f"({name} {score:.2f})" for name, score in scores.items() if score is not None]
    return " ".join([candidate["answer"], *notes])


def _describe_entity(entity: dict[str, Any]) -> str:
    description = entity["text"]
    if entity["id"]:
        description += f" -> {entity['id']} {entity['title'] or ''}".rstrip()
    if entity["types"]:
        description += f" ({', '.join(entity['types'])})"
    return f"{description}, probability {entity['probability']:.2f}"


def _warning_messages(result: RowResult) -> list[str]:
    # The warnings of unreadable text give way to one message that quotes all of that text.
    warnings = [
        warning
        for warning in result.get("warnings", ())
        if warning["code"] not in ("unreadable", "truncated")
    ]
    messages = list(dict.fromkeys(warning["message"] for warning in warnings))
    if dropped_tokens := sum(result.get("truncated", {}).values()):
        messages.append(f"{dropped_tokens} tokens of the input were dropped.")
    if unreadable_texts := dict.fromkeys(span["text"] for span in result.get("unreadable", ())):
        messages.append(f"The model cannot read {', '.join(map(repr, unreadable_texts))}.")
    return messages
