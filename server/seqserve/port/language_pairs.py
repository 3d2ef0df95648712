"""The language pairs that a model translates. The registry keeps them for the router."""

from collections.abc import Collection
from dataclasses import dataclass

LanguagePair = tuple[str, str]  # the `LanguageTag.code` of a source and of a target
ANY_SOURCE = "*"  # in place of the source, for a model that tells it from the text


@dataclass(frozen=True)
class SupportedPairs:
    """One model's pairs. A model that is no translator has none."""

    pairs: Collection[LanguagePair] = ()
    among: Collection[str] = ()  # it translates between any two of these languages
    is_stated: bool = True  # its settings or files say so. Otherwise only a probe suggests it.
    is_for_group: bool = False  # it reads a whole group of languages, and so each less well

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
        # A model that is not told of its source's script reads the language in any.
        sources = (source, source.partition("-")[0], ANY_SOURCE)
        return any((readable, target) in self.pairs for readable in sources)
