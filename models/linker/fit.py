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
from seqserve.stages.annotate.linking.embedder import Embedder
from seqserve.stages.annotate.linking.linker import WEIGHTS, Source, mentions_of
from seqserve.stages.annotate.linking.readings import Document
from seqserve.stages.annotate.ner import Tagger
from tables import PREFIX, own_tables

CASED, UNCASED = "dslim/bert-base-NER", "dslim/bert-base-NER-uncased"
WAYS = [(CASED, False), (UNCASED, False), (UNCASED, True), (None, False), (None, True)]
LINK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FOLDS = 5
# What is believed before the data, which has few cases of some, and how firmly.
PRIOR = {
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
}
FIRM, LOOSE = 10, 1


class Example(NamedTuple):
    group: str
    fold: int
    source: Source
    document: Document
    weighed: list
    mentions: list


@cache
def tagger(name):
    return name and Tagger({"folder": str(download.fetch(name))})


@cache
def embedder():
    """It remembers, since each text comes many times."""
    own, known = Embedder(download.fetch(LINK_MODEL)), {}
    embed = own.embed

    def remembering(texts):
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, embed(new), strict=True))
        return np.array([known[text] for text in texts])

    own.embed = remembering
    return own


@cache
def tagged(path, name, lowered):
    """Each text's tags, and its right mentions."""
    rows = [json.loads(line) for line in path.read_text("utf-8-sig").splitlines()]
    texts = [row["text"] for row in rows]
    texts = [t.lower() if len(t.lower()) == len(t) else t for t in texts] if lowered else texts
    tags = tagger(name).annotate(texts) if name else [None] * len(texts)
    return [(*pair, row["mentions"]) for *pair, row in zip(texts, tags, rows, strict=True)]


def examples(tables, paths):
    for table, catalog in tables:
        for name, lowered in WAYS:
            source = Source("", catalog, tagger(name), None)
            for path in paths:
                group = f"{table}; {path.name}{', in lower case' * lowered}; {name or 'no tagger'}"
                for number, (text, tags, mentions) in enumerate(tagged(path, name, lowered)):
                    document = Document(text, tags)
                    weighed = source.weigh(document)
                    yield Example(group, number % FOLDS, source, document, weighed, mentions)
                    more = [(reading, [*map(dict, evidence)]) for reading, evidence in weighed]
                    embedder().compare(document, more, is_stored=False)
                    yield Example(
                        f"{group}; link_model", number % FOLDS, source, document, more, mentions
                    )


class Cases:
    """One kind of table's evidence, as a sparse matrix: the examples themselves take gigabytes."""

    def __init__(self):
        self.names, self.tables = {}, set()
        self.rows, self.columns, self.owners, self.folds = (array("i") for _ in range(4))
        self.values, self.right = array("f"), array("b")

    def add(self, example, reading, evidence):
        ids = {
            m["id"]
            for m in example.mentions
            if m["start"] < reading.end and reading.start < m["end"]
        }
        is_right = [one.entity.id.removeprefix(PREFIX) in ids for one in reading.candidates]
        for row, own in enumerate(evidence, len(self.right)):
            for name in filter(own.get, own):
                self.rows.append(row)
                self.columns.append(self.names.setdefault(name, len(self.names)))
                self.values.append(own[name])
        self.right.extend([*is_right, not any(is_right)])
        self.owners.extend([len(self.folds)] * (len(evidence) + 1))
        self.folds.append(example.fold)
        self.tables.add(example.group.partition(";")[0])


def fitter(cases):
    """Gives the weights that make the right candidates, or none, likeliest in all folds but one."""
    names, x = list(cases.names), np.zeros((len(cases.right), len(cases.names)))
    x[cases.rows, cases.columns] = cases.values
    x, owners, right, folds = (
        torch.from_numpy(np.asarray(own)) for own in (x, cases.owners, cases.right, cases.folds)
    )
    prior = torch.tensor([PRIOR.get(name, 0.0) for name in names]).double()
    # A text comes once for each table, which adds little that is new.
    firmness = torch.tensor([FIRM if name in PRIOR else LOOSE for name in names])
    firmness = firmness * len(cases.tables)

    def fit(left_out=-1):
        weights = prior.clone().requires_grad_()
        optimiser = torch.optim.LBFGS([weights], max_iter=150, line_search_fn="strong_wolfe")

        def loss():
            optimiser.zero_grad()
            odds, zeros = (x @ weights).exp(), torch.zeros(len(folds)).double()
            chances = zeros.index_add(0, owners, odds * right) / zeros.index_add(0, owners, odds)
            total = (firmness * (weights - prior) ** 2).sum() - chances[
                folds != left_out
            ].log().sum()
            total.backward()
            return total

        optimiser.step(loss)
        return {
            name: round(one, 2) for name, one in sorted(zip(names, weights.tolist(), strict=True))
        }

    return fit


def report(group, pairs):
    """Each pair is an example and what was found in it."""
    ours = [{m.id.removeprefix(PREFIX) for m in own if m.id} for _, own in pairs]
    wanted = [{m["id"] for m in e.mentions} - {None} for e, _ in pairs]
    ids = {
        PREFIX * (not pairs[0][0].source.profile.is_encyclopedia) + n for own in wanted for n in own
    }
    known = {id_.removeprefix(PREFIX) for id_ in pairs[0][0].source.catalog.by_ids(ids)}
    named = [
        {m["id"] for m in e.mentions if m.get("text", "A")[0].isupper()} & known for e, _ in pairs
    ]
    scores = {name: one.value for name, one in measures.linking(ours, wanted).items()}
    scores["recall of known names"] = measures.linking(ours, named)["recall"].value
    links = [
        (m.probability, m.id.removeprefix(PREFIX) in right)
        for (_, own), right in zip(pairs, wanted, strict=True)
        for m in own
        if m.id
    ]
    chances, right = np.array(links or [(0, 0)], float).T
    error = reliability.quality(chances, chances, right)["ece"]
    print(
        f"{group}:",
        *(f"{name} {value:.1f}," for name, value in scores.items()),
        f"{right.sum():.0f} of {len(links)} links right, ECE {error:.3f}",
    )


def fit_and_score(fitted, scored):
    by_case, folds, weights = defaultdict(Cases), [{} for _ in range(FOLDS)], {}
    for e in fitted:
        case = e.source.case + ", link_model" * e.group.endswith("link_model")
        for reading, evidence in e.weighed:
            if e.source.case_of(evidence) == case:
                by_case[case].add(e, reading, evidence)
    for case, cases in by_case.items():
        fit = fitter(cases)
        weights[case] = fit()
        for number, fold in enumerate(folds):
            fold[case] = fit(number)
    for _, some in groupby(scored, lambda e: e.source):
        found = defaultdict(list)
        for e in some:
            e.source.weights = folds[e.fold]
            choices = [e.source.choose(*one) for one in e.weighed]
            found[e.group].append((e, mentions_of(e.document, choices)))
        for group, pairs in found.items():
            report(group, pairs)
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path, help="an encyclopedia, such as a part of Wikidata")
    parser.add_argument("labelled", type=Path, nargs="+")
    args = parser.parse_args()
    catalog = open_catalog(args.catalog)
    whole = list(examples([("the whole table", catalog)], args.labelled))
    ids = {mention["id"] for e in whole for mention in e.mentions}
    own = (examples(own_tables(catalog, ids, seed), args.labelled) for seed in (0, 1))
    weights = fit_and_score(whole, whole) | fit_and_score(*own)
    WEIGHTS.write_text(json.dumps(weights, indent=1) + "\n")


if __name__ == "__main__":
    main()
