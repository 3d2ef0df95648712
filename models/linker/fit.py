"""Fits the linker's weights, and prints what five folds make of each file.

A line of a labelled file is {"text": ..., "mentions": [{"start": ..., "end": ..., "id": ...}]}.
Each text is used as it is and in lower case, with each tagger and with none.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from seqserve.catalog.sources import open_catalog
from seqserve.commands.evaluate import measures, reliability
from seqserve.stages import download
from seqserve.stages.annotate.linking import spelling
from seqserve.stages.annotate.linking.evidence import weigh
from seqserve.stages.annotate.linking.linker import WEIGHTS, Linker
from seqserve.stages.annotate.linking.readings import Document
from seqserve.stages.annotate.ner import Tagger

CASED, UNCASED = "dslim/bert-base-NER", "dslim/bert-base-NER-uncased"
WAYS = [(CASED, False), (UNCASED, False), (UNCASED, True), (None, False), (None, True)]
FOLDS = 5
# What is believed before the data, which has few cases of some, and how firmly.
PRIOR = {
    "beside": 4,
    "accents": 2,
    "popularity": 0.5,
    "near_words": 1,
    "type_agrees": 1,
    "shortened": 0,
}
FIRM, LOOSE = 10, 1


class Example(NamedTuple):
    group: str
    fold: int
    document: Document
    weighed: list
    mentions: list


def examples(linker, path, tagger_name, lowered):
    rows = [json.loads(line) for line in path.read_text("utf-8-sig").splitlines()]
    texts = [row["text"] for row in rows]
    texts = [t.lower() if len(t.lower()) == len(t) else t for t in texts] if lowered else texts
    tags = tagged(tagger_name, texts) if tagger_name else [None] * len(texts)
    group = f"{path.name}{', in lower case' * lowered}, {tagger_name or 'no tagger'}"
    for number, (row, text, own) in enumerate(zip(rows, texts, tags, strict=True)):
        own = own and [replace(tag, end=spelling.with_last_dot(text, tag.end)) for tag in own]
        document = Document(text, own)
        weighed = [
            (one, weigh(document, one, linker.profile)) for one in linker.finder.readings(document)
        ]
        yield Example(group, number % FOLDS, document, weighed, row["mentions"])


def tagged(name, texts):
    return Tagger({"folder": str(download.fetch(name))}).annotate(texts)


def fit(some):
    """Maximises the likelihood of each reading's right candidate, or of none."""
    names = sorted({name for e in some for _, own in e.weighed for one in own for name in one})
    rows, owners, right = [], [], []
    for number, (example, (reading, evidence)) in enumerate(
        (e, w) for e in some for w in e.weighed
    ):
        ids = {
            m["id"]
            for m in example.mentions
            if m["start"] < reading.end and reading.start < m["end"]
        }
        is_right = [candidate.entity.id in ids for candidate in reading.candidates]
        rows += [[one.get(name, 0) for name in names] for one in [*evidence, {}]]
        right += [*is_right, not any(is_right)]
        owners += [number] * (len(evidence) + 1)
    x, owners, right = torch.tensor(rows).double(), torch.tensor(owners), torch.tensor(right)
    prior = torch.tensor([PRIOR.get(name, 0.0) for name in names]).double()
    firmness = torch.tensor([FIRM if name in PRIOR else LOOSE for name in names])
    weights = prior.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=150, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        odds, zeros = (x @ weights).exp(), torch.zeros(number + 1).double()
        chances = zeros.index_add(0, owners, odds * right) / zeros.index_add(0, owners, odds)
        total = (firmness * (weights - prior) ** 2).sum() - chances.log().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return {name: round(weight, 2) for name, weight in zip(names, weights.tolist(), strict=True)}


def report(linker, some):
    found = {}
    for fold in range(FOLDS):
        linker.weights = fit([e for e in some if e.fold != fold])
        for e in (e for e in some if e.fold == fold):
            found.setdefault(e.group, []).append((e, linker.choose(e.document, e.weighed)))
    titles = {entity.id for entity in linker.catalog}
    for group, pairs in found.items():
        ours = [{m.id for m in own} - {None} for _, own in pairs]
        wanted = [{m["id"] for m in e.mentions} - {None} for e, _ in pairs]
        named = [
            {m["id"] for m in e.mentions if m.get("text", "A")[0].isupper()} & titles
            for e, _ in pairs
        ]
        scores = {name: one.value for name, one in measures.linking(ours, wanted).items()}
        scores["recall of the table's names"] = measures.linking(ours, named)["recall"].value
        links = [
            (m.probability, m.id in ids)
            for (_, own), ids in zip(pairs, wanted, strict=True)
            for m in own
            if m.id
        ]
        chances, right = np.array(links, float).T
        error = reliability.quality(chances, chances, right)["ece"]
        print(f"{group}:", *(f"{n} {v:.1f}," for n, v in scores.items()), f"ECE {error:.3f}")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path, help="an encyclopedia, such as a part of Wikidata")
    parser.add_argument("labelled", type=Path, nargs="+")
    args = parser.parse_args()
    linker, weights = Linker(open_catalog(args.catalog)), {}
    every = [e for path in args.labelled for way in WAYS for e in examples(linker, path, *way)]
    for name, is_alone in (("tagger", False), ("alone", True)):
        some = [e for e in every if (e.document.tags is None) == is_alone]
        report(linker, some)
        weights[name] = fit(some)
    WEIGHTS.write_text(json.dumps(weights, indent=1) + "\n")


if __name__ == "__main__":
    main()
