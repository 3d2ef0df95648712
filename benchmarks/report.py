"""The tables and the plot of `compare.py`, from the latest run of each workload in its folder."""

import json
import re
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from seqserve.commands.evaluate import measures
from workloads import NAMES

DTYPES = ("float32", "int8")
COLOURS = {"CTranslate2": "#d9822b", "seqserve": "#1f6fb2"}


def cpu_name():
    return re.search(r"(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]


def grouped(cells, *keys):
    groups = {}
    for cell in cells:
        groups.setdefault(tuple(cell[key] for key in keys), []).append(cell)
    return groups


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def quality(name, answers, rows):
    expected = [row["answer"] for row in rows]
    if name == "summaries":
        return measures.rouge_l(answers, expected).value
    return (measures.exact_match if name == "parser" else measures.bleu)(answers, expected).value


def middle(cells, key):
    return median(cell[key] for cell in cells)


def ratios(cells):
    """Our int8 meets the faster of the peer's two types, and its memory the peer's int8's."""
    rows = []
    for (workload, clients), level in grouped(cells, "workload", "clients").items():
        runs = grouped(level, "server", "dtype")
        speeds, tails, sizes = [], [], []
        for number, dtype in enumerate(DTYPES, 1):
            ours, rivals = (
                runs["seqserve", dtype],
                [runs["CTranslate2", d] for d in DTYPES[:number]],
            )
            peer = max(rivals, key=lambda own: middle(own, "throughput"))
            each = [a["throughput"] / b["throughput"] for a, b in zip(ours, peer, strict=True)]
            speeds.append(f"**{median(each):.1f}** ({min(each):.1f}–{max(each):.1f})")
            tails.append(median(a["p99"] / b["p99"] for a, b in zip(ours, peer, strict=True)))
            sizes.append((middle(ours, "bytes") - middle(rivals[-1], "bytes")) / 2**20)
        tail = " / ".join(f"{one:.2f}" for one in tails) if clients else ""
        size = " / ".join(f"{one:+.0f}" for one in sizes)
        rows.append([workload, str(clients or ""), *speeds, tail, size])
    return table(["workload", "clients", *DTYPES, "p99", "MiB"], rows)


def details(cells):
    """A summary has no reference, so it is scored against seqserve's in float32."""
    rows = []
    for (workload, clients), level in grouped(cells, "workload", "clients").items():
        runs = grouped(level, "server", "dtype")
        right = "answers" if workload == "summaries" else "expected"
        expected = [{"answer": a} for cell in runs["seqserve", "float32"] for a in cell[right]]
        for (server, _), own in runs.items():
            answers = [answer for cell in own for answer in cell["answers"]]
            name = own[0]["arrangement"]
            rows.append(
                [
                    *(workload, str(clients or ""), name if server in name else f"{server} {name}"),
                    f"{middle(own, 'throughput'):.3g}",
                    *(f"{middle(own, key):.0f}" for key in ("median", "p99")),
                    f"{middle(own, 'first_token'):.0f}" if clients == 1 else "",
                    f"{middle(own, 'bytes') / 2**20:.0f}",
                    f"{sum(cell['tokens'] for cell in own) / len(answers):.1f}",
                    f"{quality(workload, answers, expected):.1f}",
                ]
            )
    header = [
        "workload",
        "clients",
        "server",
        "requests/s",
        "median ms",
        "p99 ms",
        "first token ms",
    ]
    return table([*header, "MiB", "tokens", "quality"], rows)


def plot(cells, path):
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    figure.suptitle(
        f"{cells[0]['workload']}, {cpu_name()}. A point's label is its clients.", size=10
    )
    for panel, key in zip(figure.subplots(1, 2, sharey=True), ("median", "p99"), strict=True):
        for (server, dtype), own in grouped(cells, "server", "dtype").items():
            levels = sorted(grouped(own, "clients").items())
            points = [(middle(runs, "throughput"), middle(runs, key)) for _, runs in levels]
            style = {"color": COLOURS[server], "linestyle": "--" if dtype == "int8" else "-"}
            panel.plot(*zip(*points, strict=True), marker="o", label=f"{server} {dtype}", **style)
            for ((clients,), _), point in zip(levels, points, strict=True):
                panel.annotate(clients, point, (4, -9), textcoords="offset points", fontsize=7)
        panel.set(xlabel="requests a second", ylabel=f"{key} latency, ms", yscale="log")
        panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=100)


def show(folder):
    paths = [folder / f"{name}.cells.json" for name in [*NAMES, "parser"]]
    runs = [json.loads(path.read_text()) for path in paths if path.exists()]
    plot(runs[0], folder / "latency.png")
    cells = [cell for run in runs for cell in run if not cell["is_curve"]]
    print(cpu_name(), ratios(cells), details(cells), sep="\n\n")
