"""CTranslate2, behind HTTP or over a file: `python peers.py FOLDER ARRANGEMENT PORT_OR_FILE`."""

import asyncio
import json
import queue
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import tokenizers
import uvicorn

GATHER_SECONDS = 0.005


class Arrangement(NamedTuple):
    dtype: str
    replicas: int
    threads: int  # of each
    batch_tokens: int = 0  # sorts what it is given by length, into batches of this size

    def __str__(self):
        batches = f", {self.batch_tokens} tokens" if self.batch_tokens else ""
        return f"{self.dtype}, {self.replicas}×{self.threads} threads{batches}"


def translator_of(folder, arrangement):
    sys.modules["torch"] = sys.modules["transformers"] = None  # only its converters want them
    import ctranslate2

    translator = ctranslate2.Translator(
        folder,
        "auto",
        compute_type=arrangement.dtype,
        inter_threads=arrangement.replicas,
        intra_threads=arrangement.threads,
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
            max_batch_size=arrangement.batch_tokens,
            batch_type="tokens",
            beam_size=asked.get("num_beams", 1),
            length_penalty=asked.get("length_penalty", 1),
            no_repeat_ngram_size=asked.get("no_repeat_ngram_size", 0),
            min_decoding_length=min(most, asked.get("min_length", 1) - 1),
            max_decoding_length=most,
        )
        outputs = [[*map(tokenizer.token_to_id, result.hypotheses[0])] for result in results]
        return [
            {"answer": tokenizer.decode(ids), "usage": {"output_tokens": len(ids) + 1}}
            for ids in outputs
        ]

    return answer


def serve(answer, replicas, port):
    waiting, unanswered = queue.Queue(), set()

    def feed():
        """Each replica has a feeder, which takes its share of all the requests that are open."""
        crowd = 0
        while True:
            batch = [waiting.get()]
            try:
                # Callers who have just been answered are about to ask again. One alone never waits.
                while len(batch) * replicas < max(crowd, len(unanswered)):
                    batch.append(waiting.get(timeout=GATHER_SECONDS))
            except queue.Empty:
                pass
            texts = [body["instances"][0] for body, _ in batch]
            predictions = answer(texts, batch[0][0]["parameters"])  # a load has one set of them
            crowd = len(unanswered)
            for (_, future), prediction in zip(batch, predictions, strict=True):
                unanswered.remove(future)
                future.set_result(prediction)

    async def app(scope, receive, send):
        body, more, reply = b"", True, {}
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        if scope["method"] == "POST":
            unanswered.add(future := Future())
            waiting.put((json.loads(body), future))
            reply = {"predictions": [await asyncio.wrap_future(future)]}
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": json.dumps(reply).encode()})

    for _ in range(replicas):
        threading.Thread(target=feed, daemon=True).start()
    uvicorn.run(app, host="127.0.0.1", port=port, lifespan="off", log_level="warning")


def main(folder, arrangement, source, parameters="{}"):
    arrangement = Arrangement(*json.loads(arrangement))
    answer = translator_of(folder, arrangement)
    if source.isdigit():
        return serve(answer, arrangement.replicas, int(source))
    began = time.perf_counter()
    texts = [json.loads(line)["text"] for line in Path(source).read_text().splitlines()]
    print(*map(json.dumps, answer(texts, json.loads(parameters))), sep="\n")
    return print(f"Answered in {time.perf_counter() - began:.1f} s.", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
