"""Paragraphs answered a second at several times the server's capacity, beside a light caller."""

import argparse
import asyncio
import itertools
import json
import random
import time
from collections import Counter
from pathlib import Path

import aiohttp
import numpy as np

from seqserve.commands.drill.target import private_server

SENTENCES = 12  # in a paragraph
LIGHT_RATE = 1.5  # single sentences a second


async def send(session, url, caller, text):
    """Return the reply's status, and when it was sent and answered."""
    began = time.monotonic()
    body = {"instances": [text], "parameters": {"target_language": "de"}}
    async with session.post(url, json=body, headers={"X-Caller": caller}) as reply:
        await reply.read()
    return reply.status, began, time.monotonic()


def answered_rate(replies, start, end):
    return sum(status == 200 and start <= at < end for status, _, at in replies) / (end - start)


async def peak_rate(session, url, paragraphs, seconds):
    """Return the rate of a few callers who each wait for their answer, and keep the batch full."""
    start, replies = time.monotonic(), []

    async def call(caller):
        while time.monotonic() < start + seconds:
            replies.append(await send(session, url, caller, next(paragraphs)))

    await asyncio.gather(*(call(f"caller {number}") for number in range(8)))
    return sum(status == 200 for status, _, _ in replies) / (time.monotonic() - start)


async def arrivals(session, url, rate, seconds, callers, texts):
    """Send at random times, whatever the replies are."""
    rng, tasks, due = random.Random(rate), [], time.monotonic()
    end = due + seconds
    while (due := due + rng.expovariate(rate)) < end:
        await asyncio.sleep(due - time.monotonic())
        tasks.append(asyncio.create_task(send(session, url, rng.choice(callers), next(texts))))
    return await asyncio.gather(*tasks)


async def measure(url, sentences, args):
    rng = random.Random(0)
    paragraphs = (" ".join(rng.sample(sentences, SENTENCES)) for _ in itertools.count())
    callers = [f"caller {number}" for number in range(args.callers)]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        peak = args.peak or await peak_rate(session, url, paragraphs, 20)
        print(f"The peak is {peak:.2f} paragraphs a second.")
        for multiple in args.multiples:
            start = time.monotonic()
            heavy, light = await asyncio.gather(
                arrivals(session, url, multiple * peak, args.seconds, callers, paragraphs),
                arrivals(
                    session, url, LIGHT_RATE, args.seconds, ["light"], itertools.cycle(sentences)
                ),
            )
            end = max(at for _, _, at in heavy)
            rate = answered_rate(heavy, start, end + 1e-9)
            with_light = rate + answered_rate(light, start, end) / SENTENCES
            refusals = [1000 * (at - began) for status, began, at in heavy if status == 429] or [0]
            print(
                f"{multiple:g} times: {rate / peak:.0%} of the peak, and {with_light / peak:.0%} "
                f"with the light caller's. Replies {dict(Counter(row[0] for row in heavy))}. "
                f"429s: median {np.median(refusals):.0f} ms, worst {max(refusals):.0f} ms, "
                f"{sum(ms > 100 for ms in refusals)} over 100 ms. "
                f"Light caller {dict(Counter(row[0] for row in light))}.",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="JSON Lines, with an English sentence as `en`")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--request_timeout", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--callers", type=int, default=50)
    parser.add_argument("--multiples", type=float, nargs="+", default=[2, 5, 10])
    parser.add_argument("--peak", type=float, help="Skip its measurement, so the server is cold")
    args = parser.parse_args()
    sentences = [json.loads(line)["en"] for line in args.news.read_text().splitlines()]
    with private_server({"model": args.model, "request_timeout": args.request_timeout}) as target:
        asyncio.run(measure(target.url + target.predict_path, sentences, args))


if __name__ == "__main__":
    main()
