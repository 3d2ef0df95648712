"""What the gate makes of an instance, with nothing generated."""

from seqserve.front.instance import Instance
from seqserve.request.replies import Count, Span, Term
from seqserve.translation.protect import Kind


def count(instance: Instance) -> Count:
    plan, fields, gate = instance.plan, instance.fields, instance.plan.gate
    found = Count(tokens=0, limit=gate.limit, parts={}, unreadable=instance.unreadable)
    if fields:  # else it was refused unread
        whole = gate.encode(fields, instance.mentions)
        found |= {"tokens": len(whole.ids), "parts": whole.parts()}
        if not instance.pieces and not plan.handling.protect:
            how = gate.special_tokens, gate.tokenizer.unknown in whole.ids
            found["unreadable"] = [
                at for own in fields.items() for at in plan.alphabet.find(*own, *how)
            ]
    if plan.task.translates:
        found["is_translation"] = True
    if instance.error:
        found["refusal"] = instance.error.refusal()
        return found
    if truncated := instance.truncated():
        found["truncated"] = truncated
    _add_layout(found, instance)
    return found


def _add_layout(found: Count, instance: Instance) -> None:
    if not (document := instance.document):
        return
    name, starts = document.name, {term.start for term in document.terms}
    if instance.has_segments:
        sentences = (piece.sentence for piece in instance.pieces if piece.sentence)
        found["pieces"] = len(instance.pieces)
        found["segments"] = [Span(field=name, start=one.start, end=one.end) for one in sentences]
        if typed := instance.plan.task.typed:
            found["instruction"] = typed
    kept = [s for s in document.protected if s.kind is not Kind.BLOCK and s.start not in starts]
    if kept:
        found["protected"] = [Span(field=name, start=one.start, end=one.end) for one in kept]
    if document.terms:
        found["terms"] = [
            Term(field=name, start=start, end=end, translation=text)
            for start, end, text in document.terms
        ]
