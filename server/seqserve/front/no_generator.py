"""The facts of a model that reads and writes nothing, so that `generator = none` plans as usual."""

import tokenizers

from seqserve.contract.generation import ModelFacts


def no_generator() -> ModelFacts:
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?")).to_str()
    return ModelFacts(
        tokenizer={"backend": backend, "cleans": False, "languages": {}},
        vocabulary=1,
        output_vocabulary=1,
        written=None,
        forced_first=None,
        encoder_positions=None,
        decoder_positions=None,
        input_tokens=1,
        defaults={},
        architecture={},
        engine="native",
        kernels=None,
        dtype="float32",
        gpus=0,
        checksum=0,
        warnings=[],
    )
