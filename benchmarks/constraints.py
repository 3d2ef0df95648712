"""What choices, constraints and a calibration cost, on flan-t5-small."""

import argparse
import csv
import json
import time
import timeit
from pathlib import Path

import httpx
import torch
import transformers

import servers
from seqserve.front.planning.calibration import Calibration
from seqserve.stages import download
from seqserve.workers.cgroup import Cgroup

PROMPT = "What is this bank customer's message about? {}"
TRANSLATE = "translate English to German: {}"


def timed(function, inputs):
    function(inputs[0])
    began = time.perf_counter()
    results = [function(one) for one in inputs]
    return results, 1000 * (time.perf_counter() - began)


def one_batch(folder, labels):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    targets = tokenizer(labels, padding=True, return_tensors="pt")

    @torch.inference_mode()
    def best(text):
        inputs = tokenizer([text] * len(labels), return_tensors="pt")
        logits = model(**inputs, labels=targets.input_ids).logits
        logprobs = logits.log_softmax(2).gather(2, targets.input_ids[:, :, None])[:, :, 0]
        return labels[(logprobs * targets.attention_mask).sum(1).argmax()]

    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", type=Path, help="a CSV with text and category, as BANKING77's")
    args = parser.parse_args()
    with args.messages.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    labels = sorted({row["category"] for row in rows})
    texts = [row["text"] for row in rows[:: max(1, len(rows) // 30)]]
    folder, threads = download.fetch("google/flan-t5-small"), Cgroup().cpus()
    with (
        servers.running("seqserve", folder, Path("build"), threads) as (url, _),
        httpx.Client(timeout=60) as http,
    ):

        def ask(text, **parameters):
            body = {"instances": [text], "parameters": parameters}
            return http.post(url, json=body).raise_for_status().json()["predictions"][0]

        prompts = [PROMPT.format(text) for text in texts]
        ours, took = timed(lambda text: ask(text, choices=labels)["answer"], prompts)
        theirs, batch = timed(one_batch(folder, labels), prompts)
        same = sum(a == b for a, b in zip(ours, theirs, strict=True))
        print(
            f"{len(labels)} choices: {took / len(texts):.0f} ms against {batch / len(texts):.0f}, "
            f"{same} of {len(texts)} the same"
        )

        # Each allows the free greedy answer. Runs alternate, after a first.
        ways = {"free": {}, "regex": {"regex": r"[\w\s[:punct:]„“€£]{1,300}"}}
        ways["grammar"] = {"grammar": 'start: WORD (" " WORD)*\nWORD: /[^ ]+/'}
        ways |= {
            f"sampled {n}": w | {"do_sample": True, "seed": 0}
            for n, w in ways.items()
            if n != "grammar"
        }
        spent = dict.fromkeys(ways, 0.0)
        for turn in range(4):
            for name, way in ways.items():
                found, took = timed(lambda t, way=way: ask(TRANSLATE.format(t), **way), texts)
                spent[name] += (
                    bool(turn) * took / sum(one["usage"]["output_tokens"] for one in found) / 3
                )
        print("ms a token:", json.dumps({name: round(ms, 2) for name, ms in spent.items()}))
    about = {"model": "", "revision": "", "settings": {}, "parameters": {}}
    calibration = Calibration(version=1, **about, weights={"sum": 1}, bias=0)
    seconds = timeit.timeit(lambda: calibration.score([-0.1] * 40, None), number=1000)
    print(f"is_correct for 40 tokens: {1000 * seconds:.0f} µs")


if __name__ == "__main__":
    main()
