"""Accounts for every instance, in the metrics and in its request's log line.

An instance's outcome is `ok`, `truncated`, the code of its own error, or `unanswered` if its
request failed for another reason, such as another instance's error or a deadline.
"""

import math
from collections.abc import Sequence
from typing import Any

from seqserve.front import metrics
from seqserve.front.state import InstanceState
from seqserve.request.context import current_stats
from seqserve.request.errors import InputTooLongError, RequestError


def record_answered(instances: Sequence[InstanceState]) -> None:
    """Count the instances of a request that gets a reply."""
    stats = current_stats()
    answered = truncated = 0
    for instance in instances:
        if error := instance.error:
            _record_failure(error.code, error.items[0] if error.items else {})
        elif any(segment.input.truncated for segment in instance.handler.segments):
            truncated += 1
        else:
            answered += 1
        if not instance.error:
            _record_confidence(stats.model, instance)
    stats.truncated += truncated
    metrics.INSTANCES.labels(stats.model, "ok").inc(answered)
    if truncated:
        metrics.INSTANCES.labels(stats.model, "truncated").inc(truncated)


def record_unanswered(instance_count: int, error: BaseException) -> None:
    """Count the instances of a request that has failed, or whose caller has left."""
    blamed: set[int] = set()
    if isinstance(error, RequestError):
        for detail in error.items:
            if "instance" in detail and detail["instance"] not in blamed:
                blamed.add(detail["instance"])
                _record_failure(detail.get("code", error.code), detail)
    unanswered = max(0, instance_count - len(blamed))
    metrics.INSTANCES.labels(current_stats().model, "unanswered").inc(unanswered)


def _record_confidence(model: str, instance: InstanceState) -> None:
    """Observe how sure the model was of its first answer.

    No calibration is applied, so that two revisions can be compared when only one has any.
    """
    segments = instance.handler.segments
    outputs = [segment.answers[0].output for segment in segments if segment.answers]
    logprobs = [logprob for output in outputs for logprob in output.logprobs]
    if logprobs and instance.target is None:
        confidence = outputs[0].probability
        if confidence is None:
            confidence = math.exp(sum(logprobs) / len(logprobs))
        metrics.CONFIDENCE.labels(model).observe(confidence)


def _record_failure(code: str, detail: dict[str, Any]) -> None:
    stats = current_stats()
    stats.failures[code] += 1
    stats.first_failure = stats.first_failure or detail
    metrics.INSTANCES.labels(stats.model, code).inc()
    if code == InputTooLongError.code and "tokens" in detail:
        stats.refused_tokens += detail["tokens"]
        metrics.REFUSED_TOKENS.labels(stats.model).observe(detail["tokens"])
