"""The `bootleg` annotator."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqserve.catalog.entity_db import EntityDb
from seqserve.contract.annotation import AnnotatorFacts
from seqserve.contract.mention import Mention
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages.annotate.bootleg.mentions import find_mentions
from seqserve.stages.annotate.bootleg.scorer import NO_CANDIDATE, Scorer
from seqserve.stages.annotate.engine import Annotator
from seqserve.stages.annotate.stage import AnnotateStage
from seqserve.workers.child.device import count_gpus

Span = tuple[str, int, int]  # a text, and a mention's start and end in it

_DATABASE_KEYS = {
    "mappings": "entity_map_dir",
    "aliases": "alias_cand_map",
    "types": "entity_type_data.type_symbols_dir",
    "relations": "entity_kg_data.kg_symbols_dir",
}


class BootlegStage(AnnotateStage):
    margin_chars = 600  # more than the widest context that the network sees

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        folder = BootlegFolder(config["folder"])
        places = {name: folder.get(f"data_config.{key}") for name, key in _DATABASE_KEYS.items()}
        self.database = EntityDb(Path(config["catalog"]), **{n: p for n, p in places.items() if p})
        gpus = count_gpus()
        self.scorer = Scorer(folder, config, self.database, gpus)
        placed = self.scorer.placed
        checksum = zlib.crc32(b"".join(encoder.digest for encoder in placed.on_cpu))
        self.info = AnnotatorFacts(checksum, bool(placed.kernels), gpus, len(self.database))
        self._always = [] if folder.get("data_config.train_in_candidates", True) else [NO_CANDIDATE]

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        self.scorer.start(device, progress)
        self.rank([("hello", 0, 5)], [[NO_CANDIDATE] * 2])  # "hello" alone may find no mention
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        found = [find_mentions(text, self.database) for text in texts]
        spans = [(text, a, b) for text, own in zip(texts, found, strict=True) for a, b, _ in own]
        ranked = iter(self.rank(spans, [ids for own in found for _, _, ids in own]))
        return [[mention for _ in own for mention in self._kept(next(ranked))] for own in found]

    def rank(self, spans: list[Span], candidates: list[list[str]]) -> list[list[Mention]]:
        """Every reading of each mention, likeliest first."""
        candidates = [self._always + ids for ids in candidates]
        open_ = [i for i, ids in enumerate(candidates) if len(ids) > 1]
        contexts = [self.scorer.inputs.context(*spans[i]) for i in open_]
        scored = self.scorer.probabilities(contexts, [candidates[i] for i in open_])
        shares = dict(zip(open_, scored, strict=True))
        ranked = []
        for i, (_, start, end) in enumerate(spans):
            pairs = sorted(
                zip(candidates[i], shares.get(i, [1.0]), strict=True), key=lambda p: -p[1]
            )
            ranked.append([Mention(start, end, id_, probability=share) for id_, share in pairs])
        return ranked

    def _kept(self, readings: list[Mention]) -> list[Mention]:
        kept = []
        for m in readings[: self.config.get("readings", 1)]:
            entity = self.database.entity(m.id or "")
            id_ = None if m.id == NO_CANDIDATE else m.id
            kept.append(Mention(m.start, m.end, id_, entity.title, entity.types, m.probability))
        return kept
