"""The tables and the plot of `compare.py`."""

from matplotlib.figure import Figure

COLOURS = {"transformers": "#888888", "ctranslate2": "#d9822b", "seqserve": "#1f6fb2"}


def grouped(cells, key):
    groups = {}
    for cell in cells:
        groups.setdefault(cell[key], []).append(cell)
    return groups


def tables(cells):
    lines = []
    for workload, own in grouped(cells, "workload").items():
        lines += [f"\n{workload}\n"]
        lines += ["| server | requests/s | median ms | p99 ms | peak MiB | same answers, % |"]
        lines += ["|---" * 6 + "|"]
        for server, levels in grouped(own, "server").items():
            columns = [
                " / ".join("-" if c[key] is None else f"{c[key]:.{digits}f}" for c in levels)
                for key, digits in (("throughput", 1), ("median", 0), ("p99", 0), ("agreement", 0))
            ]
            columns.insert(3, str(levels[-1]["MiB"]))
            lines.append(f"| {server} | {' | '.join(columns)} |")
    return "\n".join(lines)


def plot(cells, path):
    workloads = grouped(cells, "workload")
    figure = Figure(figsize=(5.5 * len(workloads), 3.8), layout="constrained")
    panels = figure.subplots(1, len(workloads), squeeze=False)[0]
    for panel, (workload, own) in zip(panels, workloads.items(), strict=True):
        servers = grouped(own, "server")
        width = 0.85 / len(servers)
        for number, (server, levels) in enumerate(servers.items()):
            places = [i + (number - (len(servers) - 1) / 2) * width for i in range(len(levels))]
            bars = panel.bar(
                places,
                [cell["throughput"] for cell in levels],
                width,
                label=server,
                color=COLOURS[server.split()[0].rstrip(",")],
                alpha=0.45 if "no drafts" in server else 1,
                hatch="///" if "int8" in server else None,
                edgecolor="white",
            )
            panel.bar_label(bars, fmt="%.1f", fontsize=6)
        panel.set_xticks(range(len(levels)), [cell["clients"] for cell in levels])
        panel.set(title=workload, xlabel="clients", ylabel="requests a second")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)
