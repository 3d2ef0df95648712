"""Settles what a request must redact, from its parameters and what the operator requires."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from seqserve.catalog.coarse_types import PERSON as PERSON_LABEL
from seqserve.catalog.coarse_types import label_type
from seqserve.contract.annotation import is_custom
from seqserve.contract.parameters import RedactionOptions
from seqserve.request.errors import invalid
from seqserve.settings import Settings

PERSON = "PERSON"
IDENTIFIER_TYPES = ("EMAIL", "PHONE", "CARD", "IBAN", "IP", "NATIONAL_ID")
DEFAULT_TYPES = (PERSON, *IDENTIFIER_TYPES)
MAX_TYPES = 64
_TYPE_NAME = re.compile(r"[A-Z][A-Z0-9_]{0,63}")


@dataclass(frozen=True, kw_only=True)
class RedactionPolicy:
    """What is removed from the texts of one request."""

    types: tuple[str, ...]
    patterns: tuple[tuple[str, str], ...]  # each is a type and a regular expression
    restores: bool

    @property
    def needs_annotator(self) -> bool:
        """True if some type can only come from the annotator."""
        return not {*IDENTIFIER_TYPES, *dict(self.patterns)}.issuperset(self.types)


def type_name(name: str) -> str:
    """Return a type as a placeholder has it: `order number` is ORDER_NUMBER, and PER is PERSON."""
    spelt = re.sub(r"[\W_]+", "_", name.strip()).upper()
    return PERSON if spelt == PERSON_LABEL else spelt


def resolve_policy(
    options: RedactionOptions,
    requested: dict[str, Any],
    settings: Settings,
    annotator_types: Collection[str],
) -> RedactionPolicy | None:
    """Return a request's policy, or None if it redacts nothing. Raises RequestError.

    `requested` has the request's own parameters, and `options` has them over the defaults.
    """
    required = _listed_types(settings.require_redaction)
    if required and requested.get("redact") is False:
        raise invalid("parameters.redact", "cannot be false: this server requires redaction")
    if requested.get("redact") == []:
        raise invalid("parameters.redact", "should be true, or list at least one type")
    if not settings.redacts(requested):
        if requested.get("restore"):
            raise invalid("parameters.restore", "cannot apply without redact")
        return None
    types = dict.fromkeys([*required, *_listed_types(options.redact)])
    patterns = list((options.redact_patterns or {}).items())
    if required:  # a caller's patterns add to the operator's, and cannot take their place
        patterns += settings.parameter_defaults.get("redact_patterns", {}).items()
    if len(types) > MAX_TYPES:
        raise invalid("parameters.redact", f"has {len(types)} types; the limit is {MAX_TYPES}")

    named_patterns = tuple(dict.fromkeys((type_name(name), source) for name, source in patterns))
    for name, _ in named_patterns:
        if not _TYPE_NAME.fullmatch(name):
            raise invalid("parameters.redact_patterns", "should have names such as ORDER_NUMBER")
    for name in types:
        if name == PERSON or (name not in IDENTIFIER_TYPES and name not in dict(named_patterns)):
            _check_annotator_finds(name, settings, annotator_types)
    return RedactionPolicy(types=tuple(types), patterns=named_patterns, restores=options.restore)


def _listed_types(value: bool | Sequence[str]) -> list[str]:
    if isinstance(value, bool):
        return list(DEFAULT_TYPES) if value else []
    return [type_name(name) for name in value]


def _check_annotator_finds(name: str, settings: Settings, annotator_types: Collection[str]) -> None:
    """Refuse a type that nothing here would find, since its values would all be left in."""
    if not _TYPE_NAME.fullmatch(name):
        raise invalid("parameters.redact", "should have types such as PERSON or ORDER_NUMBER")
    known = {type_name(label_type(label)) for label in annotator_types}
    if type_name(label_type(name)) in known:
        return
    if name == PERSON:
        raise invalid(
            "parameters.redact",
            "has PERSON, and this model has no tagger that finds people. Its operator can set "
            f"annotator to ner. Without one, list types among {', '.join(IDENTIFIER_TYPES)}",
        )
    # Which types these give is known only once they have given them.
    if not settings.catalog and not any(map(is_custom, settings.annotators)):
        offered = ", ".join([*sorted(known), *IDENTIFIER_TYPES])
        raise invalid("parameters.redact", f"has a type that nothing finds. There are {offered}")
