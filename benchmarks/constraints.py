"""Measures what choices, constraints and a calibration cost, on flan-t5-small."""

import argparse
import csv
import json
import time
import timeit
from functools import partial
from pathlib import Path

import httpx
import torch
import transformers

import servers
from seqserve.front.planning.calibration import Calibration
from seqserve.stages import download
from seqserve.workers.cgroup import Cgroup

CLASSIFY_PROMPT = "What is this bank customer's message about? {}"
TRANSLATE_PROMPT = "translate English to German: {}"
MESSAGE_COUNT = 30  # or about as many, taken evenly from the file
TIMED_ROUNDS = 3

# Both constraints allow the answer that free greedy decoding gives.
REGEX = {"regex": r"[\w\s[:punct:]„“€£]{1,300}"}
GRAMMAR = {"grammar": 'start: WORD (" " WORD)*\nWORD: /[^ ]+/'}
SAMPLING = {"do_sample": True, "seed": 0}
DECODING_VARIANTS = {
    "free": {},
    "regex": REGEX,
    "grammar": GRAMMAR,
    "sampled free": SAMPLING,
    "sampled regex": REGEX | SAMPLING,
}


def timed(function, prompts):
    """Return the result for each prompt, and their total milliseconds after one call to warm up."""
    function(prompts[0])
    started = time.perf_counter()
    results = [function(prompt) for prompt in prompts]
    return results, 1000 * (time.perf_counter() - started)


def transformers_classifier(folder, labels):
    """Return a function that picks a prompt's label by scoring all the labels in one batch."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    targets = tokenizer(labels, padding=True, return_tensors="pt")

    @torch.inference_mode()
    def classify(prompt):
        inputs = tokenizer([prompt] * len(labels), return_tensors="pt")
        logits = model(**inputs, labels=targets.input_ids).logits  # [labels, tokens, vocabulary]
        logprobs = logits.log_softmax(2).gather(2, targets.input_ids[:, :, None])[:, :, 0]
        return labels[(logprobs * targets.attention_mask).sum(1).argmax()]

    return classify


def measure_choices(predict, folder, messages, labels):
    prompts = [CLASSIFY_PROMPT.format(message) for message in messages]
    our_picks, our_ms = timed(lambda prompt: predict(prompt, choices=labels)["answer"], prompts)
    their_picks, their_ms = timed(transformers_classifier(folder, labels), prompts)
    agreed = sum(ours == theirs for ours, theirs in zip(our_picks, their_picks, strict=True))
    count = len(prompts)
    print(
        f"{len(labels)} choices: {our_ms / count:.0f} ms against {their_ms / count:.0f}, "
        f"{agreed} of {count} the same"
    )


def measure_constraints(predict, messages):
    """The variants take turns, so that a change in the machine's speed affects them alike."""
    prompts = [TRANSLATE_PROMPT.format(message) for message in messages]
    ms_per_token = dict.fromkeys(DECODING_VARIANTS, 0.0)
    for round_number in range(1 + TIMED_ROUNDS):
        for name, parameters in DECODING_VARIANTS.items():
            predictions, ms = timed(partial(predict, **parameters), prompts)
            tokens = sum(prediction["usage"]["output_tokens"] for prediction in predictions)
            if round_number > 0:  # The first round only warms up.
                ms_per_token[name] += ms / tokens / TIMED_ROUNDS
    print("ms a token:", json.dumps({name: round(ms, 2) for name, ms in ms_per_token.items()}))


def measure_calibration():
    calibration = Calibration(
        version=1, model="", revision="", settings={}, parameters={}, weights={"sum": 1}, bias=0
    )
    calls = 1000
    seconds = timeit.timeit(lambda: calibration.score([-0.1] * 40, None), number=calls)
    print(f"is_correct for 40 tokens: {1e6 * seconds / calls:.0f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", type=Path, help="a CSV with text and category, as BANKING77's")
    args = parser.parse_args()
    with args.messages.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    labels = sorted({row["category"] for row in rows})
    messages = [row["text"] for row in rows[:: max(1, len(rows) // MESSAGE_COUNT)]]
    folder = download.fetch("google/flan-t5-small")
    with (
        servers.running("seqserve", folder, Path("build"), Cgroup().cpus()) as (url, _),
        httpx.Client(timeout=60) as http,
    ):

        def predict(prompt, **parameters):
            body = {"instances": [prompt], "parameters": parameters}
            return http.post(url, json=body).raise_for_status().json()["predictions"][0]

        measure_choices(predict, folder, messages, labels)
        measure_constraints(predict, messages)
    measure_calibration()


if __name__ == "__main__":
    main()
