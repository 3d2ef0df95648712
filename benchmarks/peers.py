"""The servers that seqserve is compared with: `python peers.py KIND FOLDER PORT THREADS`."""

import asyncio
import json
import queue
import sys
import threading
from concurrent.futures import Future

import tokenizers
import uvicorn

from load import GREEDY

GATHER_SECONDS = 0.005


def transformers_peer(folder, threads):
    """`generate` on one request at a time, as genienlp does."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).eval()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def answer(texts, parameters=GREEDY):
        inputs = tokenizer(texts, return_tensors="pt").to(model.device)
        output = model.generate(**inputs, **parameters)
        return tokenizer.batch_decode(output, True, clean_up_tokenization_spaces=False)

    return answer, 1


def ctranslate2_peer(folder, threads, dtype):
    """Whatever is waiting goes into one batch."""
    sys.modules["torch"] = sys.modules["transformers"] = None  # only its converters want them
    import ctranslate2

    translator = ctranslate2.Translator(folder, "auto", compute_type=dtype, intra_threads=threads)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def answer(texts):
        sources = [tokenizer.encode(text).tokens for text in texts]
        most = GREEDY["max_new_tokens"]
        results = translator.translate_batch(sources, beam_size=1, max_decoding_length=most)
        return [tokenizer.decode([*map(tokenizer.token_to_id, r.hypotheses[0])]) for r in results]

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
        for (_, future), found in zip(batch, answer([text for text, _ in batch]), strict=True):
            future.set_result(found)


def serve(kind, folder, port, threads):
    if kind == "transformers":
        peer = transformers_peer(folder, int(threads))
    else:
        peer = ctranslate2_peer(folder, int(threads), "int8" if "int8" in kind else "float32")
    waiting = queue.Queue()
    threading.Thread(target=work, args=(waiting, *peer), daemon=True).start()

    async def app(scope, receive, send):
        body, more, reply = b"", True, {}
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        if scope["method"] == "POST":
            waiting.put((json.loads(body)["instances"][0], future := Future()))
            reply = {"predictions": [{"answer": await asyncio.wrap_future(future)}]}
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": json.dumps(reply).encode()})

    uvicorn.run(app, host="127.0.0.1", port=int(port), lifespan="off", log_level="warning")


if __name__ == "__main__":
    serve(*sys.argv[1:])
