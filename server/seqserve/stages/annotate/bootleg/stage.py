"""The `bootleg` annotator, which runs a Bootleg 1.1.0 checkpoint in seqserve's own code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqserve.catalog.entity_db import EntityDb
from seqserve.contract.annotation import AnnotatorFacts
from seqserve.contract.mention import Mention
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages.annotate.annotator import Annotator
from seqserve.stages.annotate.bootleg.mentions import BootlegSpan, find_spans
from seqserve.stages.annotate.bootleg.scorer import NO_CANDIDATE, BootlegScorer
from seqserve.stages.annotate.stage import AnnotateStage
from seqserve.workers.child.device import count_gpus

Ranking = list[tuple[str, float]]  # each candidate's id and probability, the likeliest first

# Each argument of EntityDb, with the key of Bootleg's config that may set it.
_DATABASE_PATH_KEYS = {
    "mappings_dir": "data_config.entity_map_dir",
    "alias_map": "data_config.alias_cand_map",
    "types_dir": "data_config.entity_type_data.type_symbols_dir",
    "relations_dir": "data_config.entity_kg_data.kg_symbols_dir",
}


class BootlegStage(AnnotateStage):
    """Finds spans in an entity database, and links them with Bootleg's network.

    A span gets a mention for each of its best candidates. The config's `readings` says how many.
    """

    margin_chars = 600  # more than the widest context that the network sees

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        folder = BootlegFolder(config["folder"])
        paths = {
            argument: folder.get(key)
            for argument, key in _DATABASE_PATH_KEYS.items()
            if folder.get(key)
        }
        self.database = EntityDb(Path(config["catalog"]), **paths)
        gpus = count_gpus()
        self.scorer = BootlegScorer(folder, config, self.database, gpus)
        self.info = AnnotatorFacts(
            checksum=self.scorer.checksum,
            has_kernels=self.scorer.has_kernels,
            gpus=gpus,
            entities=len(self.database),
        )
        self._mentions_per_span = config.get("readings", 1)
        # A model that was also trained on spans with no right candidate can answer "none of them".
        can_abstain = not folder.get("data_config.train_in_candidates", True)
        self._extra_candidate_ids = [NO_CANDIDATE] if can_abstain else []

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        """Start the network on this worker's device. The stage is its own annotator."""
        self.scorer.start(device, progress)
        # The warm-up text may have no mention, so this makes sure that the network has run.
        self.rank([BootlegSpan("hello", 0, 5, [NO_CANDIDATE, NO_CANDIDATE])])
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        """Return each text's mentions. The spans of all the texts share the network's batches."""
        spans_by_text = [find_spans(text, self.database) for text in texts]
        rankings = iter(self.rank([span for spans in spans_by_text for span in spans]))
        mentions_by_text = []
        for spans in spans_by_text:
            mentions = []
            for span in spans:
                for entity_id, probability in next(rankings)[: self._mentions_per_span]:
                    mentions.append(self._mention(span, entity_id, probability))
            mentions_by_text.append(mentions)
        return mentions_by_text

    def rank(self, spans: list[BootlegSpan]) -> list[Ranking]:
        """Rank each span's candidates. A span that has only one does not need the network."""
        ids_by_span = [self._extra_candidate_ids + span.candidate_ids for span in spans]
        contexts = []
        ambiguous_ids = []
        for span, ids in zip(spans, ids_by_span, strict=True):
            if len(ids) > 1:
                contexts.append(
                    self.scorer.inputs.context_token_ids(span.text, span.start, span.end)
                )
                ambiguous_ids.append(ids)
        scored = iter(self.scorer.probabilities(contexts, ambiguous_ids))
        rankings = []
        for ids in ids_by_span:
            probabilities = next(scored) if len(ids) > 1 else [1.0]
            pairs = zip(ids, probabilities, strict=True)
            rankings.append(sorted(pairs, key=lambda pair: pair[1], reverse=True))
        return rankings

    def _mention(self, span: BootlegSpan, entity_id: str, probability: float) -> Mention:
        entity = self.database.entity(entity_id)
        return Mention(
            span.start,
            span.end,
            id=None if entity_id == NO_CANDIDATE else entity_id,
            title=entity.title,
            types=entity.types,
            probability=probability,
        )
