"""An instance's token budget, whether or not it fits."""

from seqserve.front.instance import Instance
from seqserve.request.replies import Count
from seqserve.text.unreadable import find_unreadable


def count(instance: Instance) -> Count:
    gate, fields = instance.plan.gate, instance.fields
    found = Count(tokens=0, limit=gate.limit, parts={}, unreadable=[])
    if fields:  # else it was refused unread
        whole = gate.encode(fields, instance.mentions)
        found |= {"tokens": len(whole.ids), "parts": whole.parts()}
        if gate.tokenizer.unknown in whole.ids:
            found["unreadable"] = find_unreadable(gate.tokenizer, fields, gate.special_tokens)
    if instance.error:
        found["refusal"] = instance.error.refusal()
        return found
    if truncated := instance.truncated():
        found["truncated"] = truncated
    if instance.plan.handling.split != "off":
        found["pieces"] = len(instance.pieces)
    return found
