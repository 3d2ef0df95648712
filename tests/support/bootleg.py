"""Writes a small Bootleg model with random weights, and a database in the JSON layout."""

import collections
import json
import shutil

import torch
import transformers
import yaml

ALIASES = {"chris pratt": [["Q1", 9]], "chris": [["Q2", 9], ["Q1", 8]], "lisbon": [["Q3", 5]]}
TITLES = {"Q1": "Chris Pratt", "Q2": "Chris Evans (actor)", "Q3": "Lisbon"}
TYPES = {"Q1": ["human", "film actor"], "Q2": ["human"], "Q3": ["big city"]}


def database(path):
    """Write an entity database into `path`, and return that."""
    files = {
        "entity_mappings/alias2qids.json": ALIASES,
        "entity_mappings/qid2title.json": TITLES,
        "type_mappings/wiki/qid2typenames.json": TYPES,
        "kg_mappings/qid2relations.json": {"Q1": {"visited": ["Q3"]}},
    }
    for name, value in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(json.dumps(value))
    return path


def folder(path, bert):
    """Write a Bootleg 1.1.0 model into `path`, and return that. `bert` is a BERT's folder."""
    database(path / "entity_db")
    shutil.copytree(bert, path / "bert-uncased")
    config = transformers.BertConfig.from_pretrained(bert, initializer_range=0.3)
    config.vocab_size += 5  # for Bootleg's markers
    torch.manual_seed(0)
    modules = {
        name: torch.nn.ModuleDict(
            {"transformer": transformers.BertModel(config), "linear": torch.nn.Linear(16, 8)}
        ).state_dict()
        for name in ("context_encoder", "entity_encoder")
    }
    model = {"module_pool": modules, "task_names": collections.defaultdict(list)}
    torch.save({"model": model}, path / "bootleg_wiki.pth")
    data_config = {
        "max_seq_len": 32,
        "max_seq_window_len": 20,
        "max_ent_len": 32,
        "word_embedding": {"bert_model": "bert-uncased"},
        "entity_type_data": {"use_entity_types": True},
        "entity_kg_data": {"use_entity_kg": True},
    }
    (path / "bootleg_config.yaml").write_text(yaml.safe_dump({"data_config": data_config}))
    return path
