"""The taggers that a user could put beside CTranslate2, and a plain transformers server.

`python peer_taggers.py DESCRIPTION PORT` serves one arrangement behind the app of `peers.py`.
"""

import itertools
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tokenizers

import peers

BATCH = 8  # texts of about one length, which keeps the padding small


def exported(folder, dtype, scratch):
    """Return a folder with the tagger as ONNX, in float32 or with dynamic int8."""
    target = Path(scratch, "onnx", folder.name)
    if not (target / "int8.onnx").exists():
        import torch
        import transformers
        from onnxruntime.quantization import quantize_dynamic

        target.mkdir(parents=True, exist_ok=True)
        model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
        model.config.save_pretrained(target)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.backend_tokenizer.save(str(target / "tokenizer.json"))
        example = tokenizer(["A first text.", "Hi."], padding=True, return_tensors="pt")
        names = ["input_ids", "attention_mask"]
        torch.onnx.export(
            model,
            tuple(example[name] for name in names),
            target / "float32.onnx",
            input_names=names,
            dynamic_axes={name: {0: "texts", 1: "tokens"} for name in names},
            dynamo=False,
        )
        quantize_dynamic(target / "float32.onnx", target / "int8.onnx", per_channel=True)
    return str(target / f"{dtype}.onnx")


def runtime_for(name, path, threads):
    """Return a function from inputs to logits. Neither runtime may report to its maker."""
    if name == "openvino":
        sys.modules["openvino_telemetry"] = None
        import openvino

        options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
        return lambda inputs: request.infer(inputs)[0]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it shares the cores
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)[0]


def tagger_of(name, path, threads):
    run = runtime_for(name, path, threads)
    tokenizer = tokenizers.Tokenizer.from_file(str(Path(path).with_name("tokenizer.json")))
    tokenizer.enable_padding()
    labels = json.loads(Path(path).with_name("config.json").read_text())["id2label"]

    def entities_of(encoding, label_ids):
        tokens = zip(encoding.offsets, (labels[str(id_)][2:] for id_ in label_ids), strict=True)
        runs = ((kind, [*run]) for kind, run in itertools.groupby(tokens, lambda token: token[1]))
        return [
            {"start": run[0][0][0], "end": run[-1][0][1], "types": [kind]}
            for kind, run in runs
            if kind
        ]

    def tag(texts):
        order, entities = sorted(range(len(texts)), key=lambda i: len(texts[i])), {}
        for start in range(0, len(order), BATCH):
            indices = order[start : start + BATCH]
            batch = tokenizer.encode_batch([texts[index] for index in indices])
            ids = np.array([encoding.ids for encoding in batch])
            mask = np.array([encoding.attention_mask for encoding in batch])
            label_ids = run({"input_ids": ids, "attention_mask": mask}).argmax(-1).tolist()
            entities |= zip(indices, map(entities_of, batch, label_ids), strict=True)
        return [entities[index] for index in range(len(texts))]

    return tag


def plain_transformers(tagger, generator):
    """Return the functions of a server that uses transformers as its guides do."""
    import transformers

    tag = transformers.pipeline("ner", tagger, aggregation_strategy="simple")
    tokenizer = transformers.AutoTokenizer.from_pretrained(generator)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(generator)

    def generate(texts, parameters):
        outputs = model.generate(
            **tokenizer(texts, padding=True, return_tensors="pt"), **parameters
        )
        return [{"answer": text} for text in tokenizer.batch_decode(outputs, True)]

    return lambda texts: [[{"text": e["word"]} for e in each] for each in tag(texts)], generate


def main(description, port):
    peer, generate = json.loads(description), None
    if peer["runtime"] == "transformers":
        tag, generate = plain_transformers(peer["tagger"], peer["generator"])
    else:
        tag = tagger_of(peer["runtime"], peer["tagger"], peer["threads"])
        if peer["generator"]:
            arrangement = peers.Arrangement(peer["dtype"], 1, peer["threads"], 512)
            generate = peers.translator_of(peer["generator"], arrangement)
    beside = ThreadPoolExecutor(1)

    def answer(texts, parameters):
        entities = beside.submit(tag, texts)
        if not peer["overlaps"]:
            entities.result()
        prompts = [peer["prompt"] + text for text in texts]
        answers = generate(prompts, parameters) if generate else [{"answer": ""}] * len(texts)
        return [a | {"entities": e} for a, e in zip(answers, entities.result(), strict=True)]

    peers.serve(answer, 1, int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
