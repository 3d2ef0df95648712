"""Reports what the gate makes of a prepared instance, for `:count`. Nothing is generated."""

from typing import cast

from seqserve.front.state import InstanceState
from seqserve.request.replies import Count, Span


def count_instance(instance: InstanceState) -> Count:
    """Return the instance's tokens by part, and what would be refused, truncated or protected."""
    plan, handler, gate = instance.plan, instance.handler, instance.plan.gate
    count = Count(tokens=0, limit=gate.limit, parts={}, unreadable=instance.unreadable)
    if handler.fields:  # otherwise it was refused before it was read
        encoded = gate.encode(handler.fields, instance.mentions)
        count["tokens"], count["parts"] = len(encoded.ids), encoded.token_counts()
        if not handler.segments and not plan.style.marks_unknown:
            # The gate refused it before anyone looked for what the model cannot read.
            has_unknown = gate.tokenizer.unknown_id in encoded.ids
            count["unreadable"] = [
                stretch
                for field, text in handler.fields.items()
                for stretch in plan.alphabet.find_unreadable(
                    field, text, gate.special_tokens, has_unknown
                )
            ]
    if instance.redaction:
        count.update(cast(Count, instance.redaction.reply_keys()))
    if plan.style.is_translation:
        count["is_translation"] = True
    if instance.error:
        count["refusal"] = instance.error.refusal()
        return count
    if truncated := handler.truncated():
        count["truncated"] = truncated
        if handler.is_whole:
            count["dropped"] = _dropped_spans(instance)
    handler.add_to_count(count)
    return count


def _dropped_spans(instance: InstanceState) -> list[Span]:
    """Return the start or the end of each field that truncation has cut."""
    _, kept = instance.plan.gate.fit(instance.handler.fields, instance.mentions)
    spans = []
    for field, text in instance.handler.fields.items():
        kept_text = "".join(part.text for part in kept.parts if part.label == field)
        if kept_text != text and text.startswith(kept_text):
            spans.append(Span(field=field, start=len(kept_text), end=len(text)))
        elif kept_text != text and text.endswith(kept_text):
            spans.append(Span(field=field, start=0, end=len(text) - len(kept_text)))
    return spans
