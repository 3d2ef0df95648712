"""Fits the linker's weights, and prints what five folds make of each file and each kind of table.

A line of a labelled file is {"text": ..., "mentions": [{"start": ..., "end": ..., "id": ...}]}.
Each text is used as it is and in lower case, with each tagger and with none, and with a
`link_model` and without. The thinned tables that are scored are other draws than the fitted ones.
"""

import argparse
import json
from array import array
from collections import defaultdict
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from seqserve.catalog.sources import open_catalog
from seqserve.commands.evaluate import measures, reliability
from seqserve.stages import download
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.embedder import Embedder
from seqserve.stages.annotate.linking.features import FeaturisedSpan
from seqserve.stages.annotate.linking.linker import select_mentions
from seqserve.stages.annotate.linking.scoring import WEIGHTS_FILE, CatalogScorer
from seqserve.stages.annotate.ner import Tagger
from tables import ID_PREFIX, user_tables

CASED_TAGGER = "dslim/bert-base-NER"
UNCASED_TAGGER = "dslim/bert-base-NER-uncased"
# Each is a tagger, or None, and whether the texts are put in lower case.
CONDITIONS = [
    (CASED_TAGGER, False),
    (UNCASED_TAGGER, False),
    (UNCASED_TAGGER, True),
    (None, False),
    (None, True),
]
LINK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FOLDS = 5
# The data has few cases of these features, so their weights are pulled firmly to these values.
# Every other weight is pulled loosely to 0.
PRIOR_WEIGHTS = {
    "beside": 4,
    "accents": 2,
    "popularity": 0.5,
    "near_words": 1,
    "alone_in_context": 0.5,
    "type_agrees": 1,
    "shortened": 0,
    "lesser_than_region": -4,
    "other_region": -3,
    "titled_but_no_person": -3,
    "work_differs": -2.5,
    "no_country": -2,
    "nationality": -1.5,
    "ordinary_alias": -1,
}
FIRM_PENALTY = 10  # on the square of a weight's distance from its prior
LOOSE_PENALTY = 1


class LinkingExample(NamedTuple):
    """One labelled text, featurised against one table under one condition."""

    table_name: str
    group: str  # the name of the line of the report that it counts towards
    fold: int
    scorer: CatalogScorer
    document: TaggedDocument
    gold_mentions: list[dict]
    featurised: list[FeaturisedSpan]
    has_link_model: bool = False


class CachingEmbedder(Embedder):
    """Remembers every embedding, since each text comes many times."""

    def __init__(self, folder):
        super().__init__(folder)
        self._vector_by_text = {}

    def embed(self, texts):
        if new_texts := [text for text in texts if text not in self._vector_by_text]:
            self._vector_by_text.update(zip(new_texts, super().embed(new_texts), strict=True))
        return np.array([self._vector_by_text[text] for text in texts])


@cache
def load_tagger(name):
    return Tagger({"folder": str(download.fetch(name))}) if name else None


@cache
def load_embedder():
    return CachingEmbedder(download.fetch(LINK_MODEL))


@cache
def read_and_tag(path, tagger_name, is_lowered):
    """Return each text of a labelled file, with its tags and its gold mentions."""
    rows = [json.loads(line) for line in path.read_text("utf-8-sig").splitlines()]
    texts = [row["text"] for row in rows]
    if is_lowered:  # but not where that would move the offsets
        texts = [text.lower() if len(text.lower()) == len(text) else text for text in texts]
    tags = load_tagger(tagger_name).annotate(texts) if tagger_name else [None] * len(texts)
    return list(zip(texts, tags, [row["mentions"] for row in rows], strict=True))


def make_examples(named_tables, paths):
    """Yield an example for every table, condition and text, without a `link_model` and with one."""
    for table_name, catalog in named_tables:
        for tagger_name, is_lowered in CONDITIONS:
            scorer = CatalogScorer("", catalog, load_tagger(tagger_name))
            for path in paths:
                texts_name = f"{path.name}, in lower case" if is_lowered else path.name
                group = f"{table_name}; {texts_name}; {tagger_name or 'no tagger'}"
                labelled = read_and_tag(path, tagger_name, is_lowered)
                for number, (text, tags, gold_mentions) in enumerate(labelled):
                    document = TaggedDocument(text, tags)
                    example = LinkingExample(
                        table_name=table_name,
                        group=group,
                        fold=number % FOLDS,
                        scorer=scorer,
                        document=document,
                        gold_mentions=gold_mentions,
                        featurised=scorer.featurise(document),
                    )
                    yield example
                    yield with_link_model(example)


def with_link_model(example):
    """Return a copy of the example that also has the features of the `link_model`."""
    featurised = [
        FeaturisedSpan(span, [dict(features) for features in candidate_features])
        for span, candidate_features in example.featurised
    ]
    load_embedder().add_similarity_features(example.document, featurised, use_stored=False)
    return example._replace(
        group=f"{example.group}; link_model", featurised=featurised, has_link_model=True
    )


class TrainingSet:
    """The features of one setup as a sparse matrix, since the examples themselves take gigabytes.

    A span has a row for each candidate, and then a row of zeros for "none of them".
    """

    def __init__(self):
        self.column_by_feature = {}
        self.table_names = set()
        # These three have an entry for each value of the matrix that is not zero.
        self.rows = array("i")
        self.columns = array("i")
        self.values = array("f")
        self.row_is_right = array("b")
        self.span_of_row = array("i")
        self.fold_of_span = array("i")

    def add(self, example, span, candidate_features):
        """Add a span. A candidate is right if a gold mention that overlaps the span has its id."""
        gold_ids = {
            gold["id"]
            for gold in example.gold_mentions
            if gold["start"] < span.end and span.start < gold["end"]
        }
        for row, features in enumerate(candidate_features, start=len(self.row_is_right)):
            for name, value in features.items():
                if value:
                    column = self.column_by_feature.setdefault(name, len(self.column_by_feature))
                    self.rows.append(row)
                    self.columns.append(column)
                    self.values.append(value)
        is_right = [wikidata_id(candidate.entity.id) in gold_ids for candidate in span.candidates]
        is_right.append(not any(is_right))
        self.row_is_right.extend(is_right)
        self.span_of_row.extend([len(self.fold_of_span)] * len(is_right))
        self.fold_of_span.append(example.fold)
        self.table_names.add(example.table_name)


class WeightFitter:
    """Fits a conditional logit model to a training set, with a Gaussian prior on its weights."""

    def __init__(self, training_set):
        self._names = list(training_set.column_by_feature)
        matrix = np.zeros((len(training_set.row_is_right), len(self._names)))
        matrix[training_set.rows, training_set.columns] = training_set.values
        self._features = torch.from_numpy(matrix)  # [rows, features]
        self._row_is_right = torch.from_numpy(np.asarray(training_set.row_is_right))
        self._span_of_row = torch.from_numpy(np.asarray(training_set.span_of_row))
        self._fold_of_span = torch.from_numpy(np.asarray(training_set.fold_of_span))
        self._prior = torch.tensor([PRIOR_WEIGHTS.get(name, 0.0) for name in self._names]).double()
        penalties = [
            FIRM_PENALTY if name in PRIOR_WEIGHTS else LOOSE_PENALTY for name in self._names
        ]
        # A text comes once for each table, which adds little that is new.
        self._penalties = torch.tensor(penalties) * len(training_set.table_names)

    def fit(self, held_out_fold=-1):
        """Return the weights that make the right outcomes likeliest. By default all folds count."""
        weights = self._prior.clone().requires_grad_()
        optimiser = torch.optim.LBFGS([weights], max_iter=150, line_search_fn="strong_wolfe")

        def evaluate_loss():
            optimiser.zero_grad()
            odds = (self._features @ weights).exp()
            likelihoods = self._sum_by_span(odds * self._row_is_right) / self._sum_by_span(odds)
            penalty = (self._penalties * (weights - self._prior) ** 2).sum()
            loss = penalty - likelihoods[self._fold_of_span != held_out_fold].log().sum()
            loss.backward()
            return loss

        optimiser.step(evaluate_loss)
        named_weights = sorted(zip(self._names, weights.tolist(), strict=True))
        return {name: round(weight, 2) for name, weight in named_weights}

    def _sum_by_span(self, row_values):
        zeros = torch.zeros(len(self._fold_of_span)).double()
        return zeros.index_add(0, self._span_of_row, row_values)


def fit_weights(examples):
    """Return the weights by setup, and a list of the same with each fold held out."""
    training_sets = defaultdict(TrainingSet)
    for example in examples:
        for span, candidate_features in example.featurised:
            # A span that the `link_model` skips is already there, from the example without one.
            if example.has_link_model and "similarity" not in candidate_features[0]:
                continue
            setup = example.scorer.setup_for(candidate_features)
            training_sets[setup].add(example, span, candidate_features)
    weights = {}
    weights_by_fold = [{} for _ in range(FOLDS)]
    for setup, training_set in training_sets.items():
        fitter = WeightFitter(training_set)
        weights[setup] = fitter.fit()
        for fold in range(FOLDS):
            weights_by_fold[fold][setup] = fitter.fit(held_out_fold=fold)
    return weights, weights_by_fold


def cross_validate(examples, weights_by_fold):
    """Link each example with the weights that did not see its fold, and report on each group."""
    for scorer, scorers_examples in groupby(examples, lambda example: example.scorer):
        results_by_group = defaultdict(list)
        for example in scorers_examples:
            scorer.weights = weights_by_fold[example.fold]
            decisions = [scorer.decide(span, features) for span, features in example.featurised]
            mentions = select_mentions(example.document, decisions)
            links = [mention for mention in mentions if mention.id]
            results_by_group[example.group].append((links, example.gold_mentions))
        for group, results in results_by_group.items():
            report(group, scorer, results)


def report(group, scorer, results):
    """Print a line of scores. `results` has the links and the gold mentions of each text."""
    linked_ids = []  # these three have a set for each text
    gold_ids = []
    gold_name_ids = []
    outcomes = []  # each link's probability, and whether it is right
    for links, gold_mentions in results:
        right_ids = {gold["id"] for gold in gold_mentions} - {None}
        linked_ids.append({wikidata_id(link.id) for link in links})
        gold_ids.append(right_ids)
        gold_name_ids.append({gold["id"] for gold in gold_mentions if is_name(gold)})
        outcomes += [(link.probability, wikidata_id(link.id) in right_ids) for link in links]

    prefix = "" if scorer.profile.is_encyclopedia else ID_PREFIX
    table_ids = {prefix + gold_id for gold_id in set().union(*gold_ids)}
    known_ids = set(map(wikidata_id, scorer.catalog.by_ids(table_ids)))
    known_name_ids = [ids & known_ids for ids in gold_name_ids]
    scores = {name: score.value for name, score in measures.linking(linked_ids, gold_ids).items()}
    scores["recall of known names"] = measures.linking(linked_ids, known_name_ids)["recall"].value
    probabilities, is_right = np.array(outcomes or [(0, 0)], float).T
    calibration_error = reliability.quality(probabilities, probabilities, is_right)["ece"]
    print(
        f"{group}:",
        *(f"{name} {value:.1f}," for name, value in scores.items()),
        f"{is_right.sum():.0f} of {len(outcomes)} links right, ECE {calibration_error:.3f}",
    )


def is_name(gold_mention):
    """Return whether a gold mention starts with a capital. One that has no `text` counts too."""
    return "text" not in gold_mention or gold_mention["text"][0].isupper()


def wikidata_id(entity_id):
    return entity_id.removeprefix(ID_PREFIX)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path, help="an encyclopedia, such as a part of Wikidata")
    parser.add_argument("labelled", type=Path, nargs="+")
    args = parser.parse_args()
    encyclopedia = open_catalog(args.catalog)

    examples = list(make_examples([("the whole table", encyclopedia)], args.labelled))
    encyclopedia_weights, weights_by_fold = fit_weights(examples)
    cross_validate(examples, weights_by_fold)

    mentioned_ids = {gold["id"] for example in examples for gold in example.gold_mentions}
    fitted_tables = user_tables(encyclopedia, mentioned_ids, seed=0)
    scored_tables = user_tables(encyclopedia, mentioned_ids, seed=1)
    user_table_weights, weights_by_fold = fit_weights(make_examples(fitted_tables, args.labelled))
    cross_validate(make_examples(scored_tables, args.labelled), weights_by_fold)

    WEIGHTS_FILE.write_text(json.dumps(encyclopedia_weights | user_table_weights, indent=1) + "\n")


if __name__ == "__main__":
    main()
