"""Loads any running V1 server: each row of a file once, from a fixed number of clients.

A line of the file is {"text": ...}.
"""

import argparse
import asyncio
import json
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import numpy as np
import uvloop

GREEDY = {"num_beams": 1, "no_repeat_ngram_size": 0, "max_new_tokens": 128}


@dataclass
class Result:
    answers: list
    tokens: int  # in all the answers
    throughput: float  # requests a second
    median: float  # ms
    p99: float

    @classmethod
    def of(cls, predictions, seconds, waits):
        answers = [prediction["answer"] for prediction in predictions]
        tokens = sum(one.get("usage", {}).get("output_tokens", 0) for one in predictions)
        rate = len(predictions) / seconds
        return cls(answers, tokens, rate, *np.percentile(waits, [50, 99]).tolist())

    def __str__(self):
        return (
            f"{self.throughput:.1f} requests/s, median {self.median:.0f} ms, p99 {self.p99:.0f} ms"
        )


def read_rows(path):
    return [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def load(url, texts, clients, parameters=GREEDY):
    return uvloop.run(_load(url, texts, clients, parameters))


async def _load(url, texts, clients, parameters):
    predictions, waits = [None] * len(texts), []
    left = iter(enumerate(texts))

    async def client(session):
        for index, text in left:
            began = time.perf_counter()
            body = {"instances": [text], "parameters": parameters}
            async with session.post(url, json=body) as reply:
                (predictions[index],) = (await reply.json())["predictions"]
            waits.append(1000 * (time.perf_counter() - began))

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
        began = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        seconds = time.perf_counter() - began
    return Result.of(predictions, seconds, waits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8080/v1/models/model:predict")
    parser.add_argument("rows", type=Path)
    parser.add_argument("--clients", type=int, default=8)
    args = parser.parse_args()
    rows = read_rows(args.rows)
    result = load(args.url, [row["text"] for row in rows], args.clients)
    print(result)
