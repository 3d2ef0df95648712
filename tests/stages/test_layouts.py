"""Models load in the layouts in which they are published. The weights here are tiny."""

import io
import json
import shutil
import time

import peft
import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers

import seqserve
from seqserve.formats import revision
from support import engines, hub, models
from support.server import Server

TEXT = "find me a movie"


def train_sentencepiece(path, **ids):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([models.CORPUS.replace("\n", " ")] * 3),
        model_writer=model,
        vocab_size=80,
        hard_vocab_limit=False,
        minloglevel=2,
        **ids,
    )
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def without_tokenizer(folder, **config):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def input_length_and_output(folder, text=TEXT, **settings):
    """Return the number of input tokens and the output's ids, as seqserve gives them."""
    with seqserve.load(folder, threads=1, **settings) as runner:
        prediction = runner.predict(text, details=True, split="off")
    return prediction["usage"]["input_tokens"], [token["id"] for token in prediction["tokens"]]


def test_mt5_has_only_a_sentencepiece_file(tmp_path):
    without_tokenizer(models.t5(tmp_path, kind="mt5", vocabulary=128), extra_ids=0)
    pieces = train_sentencepiece(tmp_path / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    ids = [*pieces.encode(TEXT), 1]
    model, _ = models.load(tmp_path)
    (expected,) = models.generated(model, ids)
    assert input_length_and_output(tmp_path) == (len(ids), expected)


def test_mbart50_has_only_a_sentencepiece_file(tmp_path):
    folder = models.like_bart(tmp_path, "mbart", models.bart_tokenizer())
    without_tokenizer(folder, tokenizer_class="MBart50Tokenizer", src_lang="en_XX")
    pieces = train_sentencepiece(folder / "sentencepiece.bpe.model")
    model, tokenizer = models.load(folder)
    expected = models.generated(model, tokenizer(TEXT).input_ids)
    assert input_length_and_output(folder) == (len(pieces.encode(TEXT)) + 2, *expected)


@pytest.mark.parametrize("engine", ["native", "transformers"])
def test_pegasus_is_a_pickle_with_no_position_tables(tmp_path, engine):
    model, tokenizer = models.load(models.like_bart(tmp_path, "pegasus", models.bart_tokenizer()))
    (tmp_path / "model.safetensors").unlink()
    weights = model.state_dict()
    state = {name: weights[name] for name in weights if "embed_positions" not in name}
    torch.save(state, tmp_path / "pytorch_model.bin")
    ids = tokenizer(TEXT).input_ids
    expected = models.generated(model, ids, max_new_tokens=9)
    started = engines.start(tmp_path, engine=engine)
    assert engines.tokens(started, [(ids, {"max_new_tokens": 9})]) == [expected]


@pytest.mark.parametrize("settings", [{}, {"kernels": "off"}, {"engine": "transformers"}], ids=str)
def test_madlad_has_only_the_decoders_table_and_its_unknown_token_is_0(tmp_path, settings):
    pieces = [("<unk>", 0.0), ("<s>", 0.0), ("</s>", 0.0), ("▁", -4.0)]
    pieces += [(f"▁{word}", -3.0) for word in models.WORDS] + [("a", -8.0)]
    tokenizer = transformers.T5Tokenizer(pieces, extra_ids=0, pad_token="<s>")
    model, _ = models.load(models.t5(tmp_path, tokenizer=tokenizer, eos_token_id=2))
    state = safetensors.torch.load_file(tmp_path / "model.safetensors")
    state["decoder.embed_tokens.weight"] = state.pop("shared.weight")
    state.pop("encoder.embed_tokens.weight", None)
    safetensors.torch.save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    ids = [*tokenizer(TEXT).input_ids[:-1], 3, 0, 2]
    (expected,) = models.generated(model, ids)
    assert input_length_and_output(tmp_path, f"{TEXT} ☃", **settings) == (len(ids), expected)


def test_longt5_takes_more_than_its_tokenizer_says(tmp_path):
    folder = models.t5(tmp_path, size=models.TINY_T5 | {"n_positions": 4096}, kind="longt5")
    assert engines.stage(folder).info.input_tokens == 4096


def test_an_adapters_repository_with_a_config_and_a_chat_template(bart, tmp_path):
    model, tokenizer = models.load(bart)
    lora = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(model, lora)
    folder = tmp_path / "adapter"
    adapted.save_pretrained(folder)
    shutil.copy(bart / "config.json", folder)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    output = adapted.generate(input_ids=torch.tensor([tokenizer(TEXT).input_ids]))[0]
    with hub.serving(tmp_path, main=folder) as env, Server(model=hub.NAME, env=env) as server:
        assert server.answer(TEXT) == tokenizer.decode(output, skip_special_tokens=True)
    assert list((tmp_path / "hub").rglob("chat_template.jinja"))


def test_any_change_of_a_byte_is_a_new_revision_and_a_second_start_reads_none(
    tmp_path, monkeypatch
):
    def current_revision():
        return revision.WeightFiles.of([str(tmp_path)]).revision

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(revision, "SETTLED_SECONDS", 0)
    path = tmp_path / "model.safetensors"
    path.write_bytes(bytes(8 << 20))
    first = current_revision()
    time.sleep(0.02)  # a tick of the file system's clock
    with path.open("r+b") as file:
        file.seek(5000)
        file.write(b"\1")
    second = current_revision()
    assert second != first
    monkeypatch.delattr(revision.hashlib, "file_digest")
    assert current_revision() == second
