"""Random-weight models, saved as real folders. Needs only torch and transformers."""

import json
import string

import tokenizers
import torch
import transformers

transformers.utils.logging.disable_progress_bar()

CORPUS = """find me a movie with chris pratt . what is the capital of france ? hello there
play something by nina simone and book a table for two in lisbon tonight . who wrote the good earth
translate english to german : the quick brown fox jumps over the lazy dog . actor word text"""
WORDS = sorted(set(CORPUS.split()))
NAMES = {"chris": "B-PER", "pratt": "I-PER", "nina": "B-PER", "simone": "I-PER"}
NAMES |= {"france": "B-LOC", "lisbon": "B-LOC", "jose": "B-PER"}

TINY_BART = {"d_model": 32, "layers": 2, "attention_heads": 4, "ffn_dim": 64}
BASE_BART = {"d_model": 768, "layers": 6, "attention_heads": 12, "ffn_dim": 3072}
LARGE_BART = {"d_model": 1024, "layers": 12, "attention_heads": 16, "ffn_dim": 4096}
TINY_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
SMALL_T5 = {"d_model": 512, "d_kv": 64, "d_ff": 1024, "num_layers": 8, "num_heads": 6}
TINY_BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_BERT |= {"intermediate_size": 16, "max_position_embeddings": 32}
BASE_BERT = {}


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def bart_tokenizer():
    """Byte-level BPE in which each word of the corpus is one token, and <mask> is the last."""
    trained = tokenizers.ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    lines = [f"{word} {word}" for word in WORDS]
    trained.train_from_iterator(lines, 2000, 1, show_progress=False, special_tokens=specials)
    model = json.loads(trained.to_str())["model"]
    vocabulary = model["vocab"] | {"<mask>": len(model["vocab"])}
    return transformers.RobertaTokenizer(vocabulary, [tuple(pair) for pair in model["merges"]])


def bart(folder, size=TINY_BART, vocabulary=None, init_std=0.3, **generation):
    """As in bart-large-cnn, the tokenizer's <mask> has no row in the embedding table."""
    tokenizer = bart_tokenizer()
    sides = {
        f"{side}_{name}": value
        for side in ("encoder", "decoder")
        for name, value in size.items()
        if name != "d_model"
    }
    config = transformers.BartConfig(
        vocab_size=vocabulary or len(tokenizer) - 1,
        d_model=size["d_model"],
        max_position_embeddings=1024,
        init_std=init_std,
        **sides,
    )
    torch.manual_seed(0)
    model = transformers.BartForConditionalGeneration(config)
    # Ends come early enough for outputs to differ in length.
    model.final_logits_bias[0, config.eos_token_id] = 10 * init_std
    model.generation_config.update(**{"max_new_tokens": 16} | generation)
    return save(folder, model, tokenizer)


def like_bart(folder, kind, tokenizer, **changes):
    sides = {
        f"{s}_{n}": v
        for s in ("encoder", "decoder")
        for n, v in TINY_BART.items()
        if n != "d_model"
    }
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    ids |= dict.fromkeys(["decoder_start_token_id", "forced_eos_token_id"], tokenizer.eos_token_id)
    sizes = {"vocab_size": len(tokenizer), "d_model": 32, "max_position_embeddings": 256}
    config = transformers.AutoConfig.for_model(kind, init_std=0.3, **sides | ids | sizes | changes)
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name or "bias" in name:
                weight.add_(0.1 * torch.randn_like(weight))
    model.generation_config.update(max_new_tokens=16)
    return save(folder, model, tokenizer)


def t5_tokenizer():
    """Like T5's, it has no `<`."""
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), ("▁", -4.0)]
    pieces += [(f"▁{word}", -3.0) for word in WORDS]
    pieces += [(char, -8.0) for char in string.ascii_letters + string.digits + "/>.,?:;()[]|_-"]
    return transformers.T5Tokenizer(pieces, extra_ids=2, model_max_length=512)


def t5(folder, size=TINY_T5, vocabulary=None, gated=True, kind="t5", tokenizer=None, **generation):
    """T5 1.1 and Flan are gated, and have an output table of their own. T5 1.0 is not."""
    tokenizer = tokenizer or t5_tokenizer()
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=vocabulary or len(tokenizer),
        feed_forward_proj="gated-gelu" if gated else "relu",
        tie_word_embeddings=not gated,
        decoder_start_token_id=0,
        **size,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "relative_attention_bias" in name:
                weight.normal_()
            elif name.endswith((".o.weight", ".wo.weight")):
                weight.mul_(4)  # or each token only predicts itself
    if gated:
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    model.generation_config.update(**{"max_new_tokens": 16} | generation)
    return save(folder, model, tokenizer)


def tagger(folder, size=TINY_BERT):
    """A real BERT whose weights make it tag the words of NAMES, wherever they stand."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*WORDS, *NAMES})]
    pieces += [p for c in string.ascii_lowercase for p in (c, f"##{c}") if p not in pieces]
    tokenizer = transformers.BertTokenizer({piece: i for i, piece in enumerate(pieces)})
    labels = ["O", "B-PER", "I-PER", "B-LOC"]
    config = transformers.BertConfig(
        vocab_size=len(pieces), id2label=dict(enumerate(labels)), **size
    )
    torch.manual_seed(0)
    model = transformers.BertForTokenClassification(config)
    with torch.no_grad():
        for index, piece in enumerate(pieces):
            label = labels.index(NAMES.get(piece, "O"))
            model.bert.embeddings.word_embeddings.weight[index, label] = 10
        model.classifier.weight.copy_(2 * torch.eye(len(labels), config.hidden_size))
    return save(folder, model, tokenizer)


def generated(model, ids, **parameters):
    """What plain transformers makes of one input: each output's tokens, without padding."""
    ends = model.generation_config.eos_token_id
    rows = model.generate(torch.tensor([ids], device=model.device), **parameters)[:, 1:].tolist()
    return [row[: row.index(ends) + 1] if ends in row else row for row in rows]


def load(folder):
    return (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).eval(),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
