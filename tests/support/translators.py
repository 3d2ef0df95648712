"""Tiny translators, with the real tokenizer classes and the public checkpoints' settings."""

import io
import json

import sentencepiece
import torch
import transformers
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M100
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART

from support import models

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
GERMAN = "das haus ist klein . wer hat das buch geschrieben ? ein tisch für zwei in lissabon"


def _pieces():
    letters = sorted(set(models.CORPUS) - set(" \n"))
    pieces = [(f"▁{word}", -3.0) for word in models.WORDS] + [(c, -8.0) for c in ["▁", *letters]]
    return [(token, 0.0) for token in SPECIAL] + pieces


def _trained(path, text):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text.replace("\n", " ")] * 3),
        model_writer=model,
        vocab_size=80,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    loaded = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [loaded.id_to_piece(n) for n in range(3, len(loaded))]


def _vocabulary(path, tokens):
    path.write_text(json.dumps({token: n for n, token in enumerate(dict.fromkeys(tokens))}))
    return str(path)


def mbart(folder):
    vocabulary = _pieces() + [(token, 0.0) for token in [*MBART, "<mask>"]]
    tokenizer = transformers.MBartTokenizer(vocabulary)
    return models.like_bart(folder, "mbart", tokenizer, scale_embedding=True)


def mbart50(folder):
    tokenizer = transformers.MBart50Tokenizer(_pieces()[1:])
    changes = {"scale_embedding": True, "activation_function": "relu"}
    return models.like_bart(folder, "mbart", tokenizer, **changes)


def nllb(folder):
    tokens = [token for token, _ in _pieces() if len(token) == 1 or token in SPECIAL]
    tokenizer = transformers.NllbTokenizer({token: n for n, token in enumerate(tokens)}, [])
    return models.like_bart(folder, "m2m_100", tokenizer, forced_eos_token_id=None)


def m2m100(folder):
    tokens = SPECIAL + _trained(folder / "spm", models.CORPUS)
    tokenizer = transformers.M2M100Tokenizer(_vocabulary(folder / "v", tokens), str(folder / "spm"))
    size = len(tokens) + len(M2M100["m2m100"]) + 8
    return models.like_bart(folder, "m2m_100", tokenizer, vocab_size=size, forced_eos_token_id=None)


def marian(folder, targets=(">>deu<<", ">>por<<", ">>cmn_Hans<<", ">>cmn_Hant<<")):
    """With no `targets`, it has one target language, and a vocabulary for each side."""
    source, target = _trained(folder / "s", models.CORPUS), _trained(folder / "t", GERMAN)
    first = ["</s>", "<unk>", "<pad>"]
    options = {"source_lang": "eng", "target_lang": "mul"}
    changes = {"activation_function": "swish", "scale_embedding": True, "decoder_start_token_id": 2}
    if not targets:
        options = {"source_lang": "en", "target_lang": "de", "separate_vocabs": True}
        options["target_vocab_file"] = _vocabulary(folder / "tv", first + target)
        changes |= {
            "share_encoder_decoder_embeddings": False,
            "decoder_vocab_size": len(first + target),
        }
    vocabulary = _vocabulary(
        folder / "v", [*first, *source, *(target if targets else ()), *targets]
    )
    tokenizer = transformers.MarianTokenizer(
        str(folder / "s"), str(folder / "t"), vocabulary, **options
    )
    return models.like_bart(folder, "marian", tokenizer, **changes)


COPYING = {"translator": True, "language_pairs": "en-de"}


def copier(folder):
    """A BART, set by hand, whose answer is its input. A token and a place are 12 signs each.

    Each sign comes with its opposite, so that layer norms change nothing. Cross-attention finds the
    input's token at the answer's place, and that swamps the residual stream.
    """
    size = {"d_model": 48, "layers": 1, "attention_heads": 1, "ffn_dim": 16}
    model = transformers.BartForConditionalGeneration.from_pretrained(models.bart(folder, size))

    def signs(count, first):
        bits = 2.0 * (torch.arange(count)[:, None] >> torch.arange(12) & 1) - 1
        return torch.nn.functional.pad(torch.cat([bits, -bits], 1), (first, 24 - first))

    tokens, places = torch.diag(signs(1, 0)[0].abs()), torch.diag(signs(1, 24)[0].abs())
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name and name.endswith("weight"))
        model.model.shared.weight.copy_(signs(model.config.vocab_size, 0))
        for stack in (model.model.encoder, model.model.decoder):
            stack.embed_positions.weight.copy_(signs(1026, 24))
        attention = model.model.decoder.layers[0].encoder_attn
        for name, weight in {
            "q": 30 * places,
            "k": places,
            "v": tokens,
            "out": 30 * tokens,
        }.items():
            getattr(attention, f"{name}_proj").weight.copy_(weight)
    model.generation_config = transformers.GenerationConfig.from_model_config(model.config)
    model.save_pretrained(folder)
    return folder


def madlad(folder):
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *_pieces()[4:]]
    pieces += [(f"<2{code}>", 0.0) for code in ("de", "fr", "zh", "zh_Hant")]
    return models.t5(folder, tokenizer=transformers.T5Tokenizer(pieces, extra_ids=0))
