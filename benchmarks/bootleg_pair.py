"""Sends the lines of a file to a server with each Bootleg annotator, and compares the two."""

from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from seqserve.commands import cli
from seqserve.commands.drill.target import private_server


def annotate(flags, texts):
    """Return the id that a server links at each span, and its mean seconds for annotating a text.

    A span is the index of its text, its start and its end.
    """
    id_by_span = {}
    with private_server(flags) as target:
        for index, text in enumerate(texts):
            (prediction,) = target.predict(text, max_new_tokens=1).json()["predictions"]
            for entity in prediction["entities"]:
                id_by_span[index, entity["start"], entity["end"]] = entity["id"]
        metrics = httpx.get(f"{target.url}/metrics").text
    return id_by_span, annotate_stage_seconds(metrics) / len(texts)


def annotate_stage_seconds(metrics):
    (seconds,) = (
        sample.value
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
        if sample.name == "seqserve_stage_seconds_sum" and sample.labels == {"stage": "annotate"}
    )
    return seconds


def compare():
    parser = cli.Parser(description=__doc__)
    parser.add_argument("texts", type=Path)
    cli.add_settings(parser)
    args = parser.parse_args()
    texts = [line for line in args.texts.read_text("utf-8-sig").splitlines() if line.strip()]
    flags = cli.settings_flags(args)
    native, native_seconds = annotate(flags | {"annotator": "bootleg"}, texts)
    package, package_seconds = annotate(flags | {"annotator": "bootleg-package"}, texts)
    common_spans = native.keys() & package.keys()
    agreements = sum(native[span] == package[span] for span in common_spans)
    print(f"bootleg          {len(native)} mentions, {1000 * native_seconds:.1f} ms a text")
    print(f"bootleg-package  {len(package)} mentions, {1000 * package_seconds:.1f} ms a text")
    print(f"{len(common_spans)} spans in common, {agreements} with one entity")


if __name__ == "__main__":
    cli.run(compare)
