"""A script for Bootleg 1.0.5's own Python, which is 3.8. It has two commands.

`train FOLDER` writes a tiny database and trains a model on it. `genienlp FOLDER MODEL` reads a JSON
list of texts from stdin, and prints what genienlp itself makes of them with that model.
"""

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
# Each is a sentence, an alias in it, and the entity that the alias means there.
TRAINING_EXAMPLES = [
    ("book a flight to paris", "paris", "Q2"),
    ("what is the weather in paris", "paris", "Q2"),
    ("play a song by paris", "paris", "Q3"),
    ("who is paris dating", "paris", "Q3"),
    ("book a flight to lisbon", "lisbon", "Q4"),
]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def make_database(folder):
    """Write the entity database, and the table of types that genienlp reads."""
    from bootleg.symbols.entity_symbols import EntitySymbols

    database = folder / "wiki_entity_data"
    candidates = {
        alias: [[entity_id, 9 - rank] for rank, entity_id in enumerate(ids)]
        for alias, ids in ALIASES.items()
    }
    EntitySymbols(candidates, TITLES, max_candidates=3).save(str(database / "entity_mappings"))
    type_names = sorted({name for names in TYPES.values() for name in names})
    number_by_type = {name: number for number, name in enumerate(type_names, 1)}
    qid_by_type = {name: f"Q10{index}" for index, name in enumerate(type_names)}
    number_by_qid = {qid_by_type[name]: number_by_type[name] for name in type_names}
    types_folder = database / "type_mappings/wiki"
    write_json(types_folder / "qid2typenames.json", TYPES)
    write_json(types_folder / "type_vocab.json", number_by_type)
    write_json(types_folder / "type_vocab_to_wikidataqid.json", qid_by_type)
    write_json(folder / "es_material/typeqid2id.json", {"unk": 0, **number_by_qid})
    (database / "kg.txt").write_text("Q1\tQ4\n")


def make_bert(folder):
    """Write a BERT of one layer. It keeps the default width, since Bootleg assumes 768."""
    import transformers

    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    words = {word for sentence, _, _ in TRAINING_EXAMPLES for word in sentence.split()}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *sorted(words - set(letters))]
    config = transformers.BertConfig(len(tokens), num_hidden_layers=1, intermediate_size=16)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens))


def write_training_file(path):
    with path.open("w") as file:
        for number, (sentence, alias, entity_id) in enumerate(TRAINING_EXAMPLES * 4):
            word_index = sentence.split().index(alias)
            row = {
                "sentence": sentence,
                "aliases": [alias],
                "qids": [entity_id],
                "spans": [[word_index, word_index + 1]],
                "gold": [True],
                "sent_idx_unq": number,
            }
            print(json.dumps(row), file=file)


def training_config(database, scratch):
    """Return the config of a tiny model that has each of Bootleg's kinds of entity embedding."""
    type_arguments = {
        "type_labels": "type_mappings/wiki/qid2typenames.json",
        "type_vocab": "type_mappings/wiki/type_vocab.json",
        "max_types": 2,
        "type_dim": 8,
        "merge_func": "addattn",
    }
    embeddings = [
        {"key": "learned", "load_class": "LearnedEntityEmb", "args": {"learned_embedding_size": 8}},
        {"key": "title", "load_class": "TitleEmb", "send_through_bert": True, "args": {"proj": 8}},
        {"key": "types", "load_class": "LearnedTypeEmb", "args": type_arguments},
        {
            "key": "adj",
            "load_class": "KGIndices",
            "batch_on_the_fly": True,
            "normalize": False,
            "args": {"kg_adj": "kg.txt"},
        },
    ]
    return {
        "emmental": {
            "n_epochs": 20,
            "lr": 0.003,
            "seed": 1,
            "device": -1,
            "dataparallel": False,
            "log_path": str(scratch),
            "use_exact_log_path": True,
        },
        "run_config": {"dataloader_threads": 0, "dataset_threads": 1, "spawn_method": "fork"},
        "train_config": {"batch_size": 5},
        "model_config": {"hidden_size": 32, "num_heads": 2, "ff_inner_size": 32},
        "data_config": {
            "train_dataset": {"file": "train.jsonl"},
            "dev_dataset": {"file": "train.jsonl"},
            "test_dataset": {"file": "train.jsonl"},
            "entity_dir": str(database),
            "emb_dir": str(database),
            "data_dir": str(scratch),
            "max_seq_len": 64,
            "max_aliases": 4,
            "ent_embeddings": embeddings,
            "word_embedding": {
                "bert_model": "bert-uncased",
                "cache_dir": str(scratch),
                "layers": 1,
                "freeze": True,
            },
        },
    }


def train(folder):
    """Write a database into `folder`, and train a model on it with Bootleg's own trainer."""
    import yaml
    from bootleg.run import run_model
    from bootleg.utils.parser.parser_utils import parse_boot_and_emm_args

    model, scratch = folder / "bootleg_uncased", folder / "scratch"
    make_database(folder)
    make_bert(model / "bert-uncased")
    os.chdir(model)  # Bootleg cannot take a path with a slash for its BERT
    scratch.mkdir()
    write_training_file(scratch / "train.jsonl")
    config_file = model / "bootleg_config.yaml"
    config_file.write_text(yaml.safe_dump(training_config(folder / "wiki_entity_data", scratch)))
    run_model("train", parse_boot_and_emm_args(str(config_file)))
    (scratch / "last_model.pth").rename(model / "bootleg_wiki.pth")


def genienlp(folder, model):
    """Print the texts as genienlp's own server gives them to its parser, and Bootleg's mentions."""
    import nltk
    import torch

    # genienlp's other dependencies are not installed, so the modules that need them are mocks.
    stop_words = mock.Mock(words=lambda _: ["a", "to", "in", "by", "is", "the"])
    mock_modules = {
        "genienlp.util": mock.Mock(get_devices=lambda: [torch.device("cpu")]),
        "nltk.corpus": mock.Mock(stopwords=stop_words),
        "genienlp.ned.main": mock.MagicMock(),
    }
    os.chdir(folder / "bootleg_uncased")
    with mock.patch.dict(sys.modules, mock_modules), mock.patch.object(nltk, "download"):
        from genienlp.ned.bootleg import ServingBootlegEntityDisambiguator

        settings = json.loads((model / "config.json").read_text())
        scratch = str(folder / "scratch")
        arguments = SimpleNamespace(**settings, bootleg_output_dir=scratch, embeddings=scratch)
        linker = ServingBootlegEntityDisambiguator(arguments)
        examples = [SimpleNamespace(context="null", question=text) for text in json.load(sys.stdin)]
        labels = linker.annotator.label_mentions([example.question for example in examples])
        linker.process_examples(examples, None, "question")
    result = {
        "texts": [example.question for example in examples],
        "spans": labels["spans"],
        "ids": labels["qids"],
    }
    print(f"\n{json.dumps(result)}")


if __name__ == "__main__":
    command, *paths = sys.argv[1:]
    {"train": train, "genienlp": genienlp}[command](*map(Path, paths))
