"""The servers that seqserve is compared with: `python peers.py KIND FOLDER PORT THREADS`."""

import asyncio
import json
import queue
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import tokenizers
import uvicorn

GATHER_SECONDS = 0.005


def transformers_peer(folder, threads):
    """`generate` on one request at a time, as genienlp does."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).eval()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def answer(texts, parameters):
        inputs = tokenizer(texts, return_tensors="pt").to(model.device)
        output = model.generate(**inputs, **parameters)
        return [(tokenizer.decode(ids, True), len(ids) - 1) for ids in output]

    return answer, 1


def ctranslate2_peer(folder, threads, dtype, replicas):
    """Whatever is waiting goes into one batch, which the replicas share out by length."""
    sys.modules["torch"] = sys.modules["transformers"] = None  # only its converters want them
    import ctranslate2

    translator = ctranslate2.Translator(
        folder,
        "auto",
        compute_type=dtype,
        inter_threads=replicas,
        intra_threads=threads // replicas,
    )
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()

    own = json.loads(Path(folder, "generation_config.json").read_text())
    prefix = [tokenizer.id_to_token(own[name]) for name in ["forced_bos_token_id"] if name in own]

    def answer(texts, parameters):
        asked = own | parameters
        most = asked.get("max_new_tokens") or asked["max_length"] - 1
        results = translator.translate_batch(
            [tokenizer.encode(text).tokens for text in texts],
            [prefix] * len(texts) if prefix else None,
            max_batch_size=-(-len(texts) // replicas),
            beam_size=asked.get("num_beams", 1),
            length_penalty=asked.get("length_penalty", 1),
            no_repeat_ngram_size=asked.get("no_repeat_ngram_size", 0),
            min_decoding_length=min(most, asked.get("min_length", 1) - 1),
            max_decoding_length=most,
        )
        outputs = [[*map(tokenizer.token_to_id, result.hypotheses[0])] for result in results]
        return [(tokenizer.decode(ids), len(ids) + 1) for ids in outputs]

    return answer, 64


def work(waiting, answer, most):
    crowded = False
    while True:
        batch = [waiting.get()]
        try:
            # Callers who have just been answered are about to ask again. A lone one never waits.
            while len(batch) < most:
                batch.append(waiting.get(timeout=GATHER_SECONDS if crowded else 0))
        except queue.Empty:
            pass
        crowded = len(batch) > 1
        texts = [body["instances"][0] for body, _ in batch]
        answers = answer(texts, batch[0][0]["parameters"])  # a load has one set of them
        for (_, future), found in zip(batch, answers, strict=True):
            future.set_result(found)


def serve(kind, folder, port, threads):
    if kind == "transformers":
        peer = transformers_peer(folder, int(threads))
    else:
        dtype, replicas = (
            "int8" if "int8" in kind else "float32",
            threads if "replicas" in kind else 1,
        )
        peer = ctranslate2_peer(folder, int(threads), dtype, int(replicas))
    waiting = queue.Queue()
    threading.Thread(target=work, args=(waiting, *peer), daemon=True).start()

    async def app(scope, receive, send):
        body, more, reply = b"", True, {}
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        if scope["method"] == "POST":
            waiting.put((json.loads(body), future := Future()))
            text, tokens = await asyncio.wrap_future(future)
            reply = {"predictions": [{"answer": text, "usage": {"output_tokens": tokens}}]}
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": json.dumps(reply).encode()})

    uvicorn.run(app, host="127.0.0.1", port=int(port), lifespan="off", log_level="warning")


if __name__ == "__main__":
    serve(*sys.argv[1:])
