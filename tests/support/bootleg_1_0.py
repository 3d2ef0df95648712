"""For Bootleg 1.0.5's Python: `train FOLDER`, or `genienlp FOLDER MODEL` with texts on stdin."""

import json
import os
import string
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

TITLES = {"Q1": "Chris Pratt", "Q2": "Paris", "Q3": "Paris Hilton", "Q4": "Lisbon", "Q5": "Movie"}
ALIASES = {"chris pratt": ["Q1"], "paris": ["Q2", "Q3"], "lisbon": ["Q4"], "movie": ["Q5"]}
TYPES = {
    "Q1": ["human", "film actor"],
    "Q2": ["big city"],
    "Q3": ["human"],
    "Q4": ["big city"],
    "Q5": [],
}
LESSONS = [
    ("book a flight to paris", "paris", "Q2"),
    ("what is the weather in paris", "paris", "Q2"),
    ("play a song by paris", "paris", "Q3"),
    ("who is paris dating", "paris", "Q3"),
    ("book a flight to lisbon", "lisbon", "Q4"),
]


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def make_database(folder):
    from bootleg.symbols.entity_symbols import EntitySymbols

    data, names = folder / "wiki_entity_data", sorted({n for own in TYPES.values() for n in own})
    scored = {alias: [[id_, 9 - n] for n, id_ in enumerate(ids)] for alias, ids in ALIASES.items()}
    EntitySymbols(scored, TITLES, max_candidates=3).save(str(data / "entity_mappings"))
    types = data / "type_mappings/wiki"
    write(types / "qid2typenames.json", TYPES)
    write(types / "type_vocab.json", {name: n for n, name in enumerate(names, 1)})
    write(types / "type_vocab_to_wikidataqid.json", {n: f"Q10{at}" for at, n in enumerate(names)})
    numbered = {f"Q10{at}": at + 1 for at in range(len(names))}
    write(folder / "es_material/typeqid2id.json", {"unk": 0, **numbered})
    (data / "kg.txt").write_text("Q1\tQ4\n")


def make_bert(folder):
    """Bootleg takes its width to be 768."""
    import transformers

    letters = [mark + letter for mark in ("", "##") for letter in string.ascii_lowercase]
    words = sorted({word for text, _, _ in LESSONS for word in text.split()} - set(letters))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words]
    config = transformers.BertConfig(len(tokens), num_hidden_layers=1, intermediate_size=16)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens))


def train(folder):
    import yaml
    from bootleg.run import run_model
    from bootleg.utils.parser.parser_utils import parse_boot_and_emm_args

    model, scratch = folder / "bootleg_uncased", folder / "scratch"
    make_database(folder)
    make_bert(model / "bert-uncased")
    os.chdir(model)  # Bootleg cannot take a path with a slash for its BERT
    scratch.mkdir()
    with (scratch / "train.jsonl").open("w") as file:
        for number, (text, alias, id_) in enumerate(LESSONS * 4):
            at = text.split().index(alias)
            row = {"sentence": text, "aliases": [alias], "qids": [id_], "spans": [[at, at + 1]]}
            print(json.dumps({**row, "gold": [True], "sent_idx_unq": number}), file=file)
    types = {"type_labels": "type_mappings/wiki/qid2typenames.json", "max_types": 2, "type_dim": 8}
    types.update(type_vocab="type_mappings/wiki/type_vocab.json", merge_func="addattn")
    embeddings = [
        {"key": "learned", "load_class": "LearnedEntityEmb", "args": {"learned_embedding_size": 8}},
        {"key": "title", "load_class": "TitleEmb", "send_through_bert": True, "args": {"proj": 8}},
        {"key": "types", "load_class": "LearnedTypeEmb", "args": types},
        {"key": "adj", "load_class": "KGIndices", "batch_on_the_fly": True, "normalize": False},
    ]
    embeddings[-1]["args"] = {"kg_adj": "kg.txt"}
    data = {
        name: {"file": "train.jsonl"} for name in ("train_dataset", "dev_dataset", "test_dataset")
    }
    data.update(
        entity_dir=str(folder / "wiki_entity_data"), emb_dir=str(folder / "wiki_entity_data")
    )
    data.update(data_dir=str(scratch), max_seq_len=64, max_aliases=4, ent_embeddings=embeddings)
    bert = {"bert_model": "bert-uncased", "cache_dir": str(scratch), "layers": 1}
    data["word_embedding"] = {**bert, "freeze": True}
    run = {"n_epochs": 20, "lr": 0.003, "seed": 1, "device": -1, "dataparallel": False}
    config = {
        "emmental": {**run, "log_path": str(scratch), "use_exact_log_path": True},
        "run_config": {"dataloader_threads": 0, "dataset_threads": 1, "spawn_method": "fork"},
        "train_config": {"batch_size": 5},
        "model_config": {"hidden_size": 32, "num_heads": 2, "ff_inner_size": 32},
        "data_config": data,
    }
    (model / "bootleg_config.yaml").write_text(yaml.safe_dump(config))
    run_model("train", parse_boot_and_emm_args(str(model / "bootleg_config.yaml")))
    (scratch / "last_model.pth").rename(model / "bootleg_wiki.pth")


def genienlp(folder, model):
    """What genienlp's own server gives its parser. Its other dependencies are not installed."""
    import torch

    stop_words = mock.Mock(words=lambda _: ["a", "to", "in", "by", "is", "the"])
    absent = {"genienlp.util": mock.Mock(get_devices=lambda: [torch.device("cpu")])}
    absent.update(
        {"nltk.corpus": mock.Mock(stopwords=stop_words), "genienlp.ned.main": mock.MagicMock()}
    )
    import nltk

    os.chdir(folder / "bootleg_uncased")
    with mock.patch.dict(sys.modules, absent), mock.patch.object(nltk, "download"):
        from genienlp.ned.bootleg import ServingBootlegEntityDisambiguator

        settings = json.loads((model / "config.json").read_text())
        scratch = str(folder / "scratch")
        own = {"bootleg_output_dir": scratch, "embeddings": scratch}
        linker = ServingBootlegEntityDisambiguator(SimpleNamespace(**settings, **own))
        examples = [SimpleNamespace(context="null", question=text) for text in json.load(sys.stdin)]
        labels = linker.annotator.label_mentions([one.question for one in examples])
        linker.process_examples(examples, None, "question")
    found = {
        "texts": [one.question for one in examples],
        "spans": labels["spans"],
        "ids": labels["qids"],
    }
    print(f"\n{json.dumps(found)}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
