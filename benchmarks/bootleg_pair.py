"""Sends the lines of a file to a server with each Bootleg annotator, and compares the two."""

from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from seqserve.commands import cli
from seqserve.commands.drill.target import private_server


def annotated(flags, texts):
    """The id at each span of each text, and the mean seconds in the annotate stage."""
    found = {}
    with private_server(flags) as target:
        for number, text in enumerate(texts):
            (prediction,) = target.predict(text, max_new_tokens=1).json()["predictions"]
            found |= {(number, e["start"], e["end"]): e["id"] for e in prediction["entities"]}
        families = text_string_to_metric_families(httpx.get(f"{target.url}/metrics").text)
    (seconds,) = (
        sample.value
        for family in families
        for sample in family.samples
        if (sample.name, sample.labels) == ("seqserve_stage_seconds_sum", {"stage": "annotate"})
    )
    return found, seconds / len(texts)


def compare():
    parser = cli.Parser(description=__doc__)
    parser.add_argument("texts", type=Path)
    cli.add_settings(parser)
    args = parser.parse_args()
    texts = [line for line in args.texts.read_text("utf-8-sig").splitlines() if line.strip()]
    flags = cli.settings_flags(args)
    ours, our_time = annotated(flags | {"annotator": "bootleg"}, texts)
    theirs, their_time = annotated(flags | {"annotator": "bootleg-package"}, texts)
    both = ours.keys() & theirs.keys()
    print(f"bootleg          {len(ours)} mentions, {1000 * our_time:.1f} ms a text")
    print(f"bootleg-package  {len(theirs)} mentions, {1000 * their_time:.1f} ms a text")
    print(f"{len(both)} spans in common, {sum(ours[s] == theirs[s] for s in both)} with one entity")


if __name__ == "__main__":
    cli.run(compare)
