"""Scores an annotator on a labelled file: precision, recall and F1 over each text's set of ids.

A line of the file is {"text": ..., "mentions": [{"id": ...}, ...]}.
"""

import asyncio
import statistics
import time
from pathlib import Path

from seqserve.commands import cli
from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.start_error import StartError
from seqserve.formats import tables
from seqserve.front.stage_specs import annotator_spec
from seqserve.settings import load_settings
from seqserve.workers.pool import Limits
from seqserve.workers.supervisor import Supervisor


def read_labelled(path):
    with tables.open_text(path) as file:
        for row in tables.json_rows(file):
            try:
                yield row.cells["text"], {mention["id"] for mention in row.cells["mentions"]}
            except (KeyError, TypeError):
                problem = row.problem or "it needs text, and mentions with an id each"
                raise StartError(f"{path}: line {row.line}: {problem}") from None


async def annotate(settings, texts):
    """In a real worker, a text at a time. Yields its ids and its seconds."""
    spec = await annotator_spec(settings)
    if spec is None:
        raise StartError("Name an annotator")
    supervisor = Supervisor(Limits())
    pool = supervisor.add(spec)
    try:
        await pool.load()
        await pool.start(["cpu"], settings.threads or 1)
        for text in texts:
            began = time.perf_counter()
            found = await pool.jobs.submit(AnnotateJob(text))
            yield {mention.id for mention in found} - {None}, time.perf_counter() - began
    finally:
        await supervisor.close()


def scores(found, expected):
    right = sum(len(ours & theirs) for ours, theirs in zip(found, expected, strict=True))
    claimed, wanted = sum(map(len, found)) or 1, sum(map(len, expected)) or 1
    return 100 * right / claimed, 100 * right / wanted, 200 * right / (claimed + wanted)


async def report(path, settings):
    if not (rows := list(read_labelled(path))):
        raise StartError(f"{path} is empty")
    texts, expected = zip(*rows, strict=True)
    found, seconds = zip(*[pair async for pair in annotate(settings, texts)], strict=True)
    print("precision {:.1f}  recall {:.1f}  F1 {:.1f}".format(*scores(found, expected)))
    print(f"{len(texts)} texts, median {1000 * statistics.median(seconds):.2f} ms each")


if __name__ == "__main__":
    parser = cli.Parser(description=__doc__)
    parser.add_argument("labelled", type=Path)
    cli.add_settings(parser)
    args = parser.parse_args()
    cli.run(lambda: asyncio.run(report(args.labelled, load_settings(**cli.settings_flags(args)))))
