"""The language pairs that a model translates. The registry keeps them for the router."""

from collections.abc import Collection
from dataclasses import dataclass

LanguagePair = tuple[str, str]  # the codes of a source and a target language
ANY_SOURCE = "*"  # in place of the source, for a model that tells it from the text


@dataclass(frozen=True)
class SupportedPairs:
    """One model's pairs. A model that is no translator has none."""

    pairs: Collection[LanguagePair] = ()
    among: Collection[str] = ()  # it translates between any two of these languages
    is_stated: bool = True  # its settings or files say so. Otherwise only a probe suggests it.

    @property
    def sources(self) -> set[str]:
        return {*self.among, *(source for source, _ in self.pairs)} - {ANY_SOURCE}

    @property
    def targets(self) -> set[str]:
        return {*self.among, *(target for _, target in self.pairs)}

    def supports(self, source: str, target: str) -> bool:
        """Return whether the model translates from `source` to `target`."""
        if source in self.among and target in self.among:
            return True
        return any(
            (pair_source == ANY_SOURCE or _is_same_language(pair_source, source))
            and _is_same_language(pair_target, target)
            for pair_source, pair_target in self.pairs
        )


def _is_same_language(first: str, second: str) -> bool:
    """Models call written Norwegian either `no` or `nb`."""
    return first == second or {first, second} == {"nb", "no"}
