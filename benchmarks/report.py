"""The tables and the plot of `compare.py`."""

from matplotlib.figure import Figure

COLOURS = {"transformers": "#888888", "ctranslate2": "#d9822b", "seqserve": "#1f6fb2"}


def grouped(cells, key):
    groups = {}
    for cell in cells:
        groups.setdefault(cell[key], []).append(cell)
    return groups


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def ratios(cells):
    """Against CTranslate2 at its smallest and its fastest, which for int8 may be its float32."""
    rows = []
    for workload, own in grouped(cells, "workload").items():
        for clients, level in grouped(own, "clients").items():
            peers = [cell for cell in level if cell["server"].startswith("ctranslate2")]
            speeds, sizes = [], []
            for ours in (c for c in level if c["server"] in ("seqserve", "seqserve int8")):
                is_int8 = "int8" in ours["server"]
                if alike := [peer for peer in peers if ("int8" in peer["server"]) == is_int8]:
                    best = max(peer["throughput"] for peer in (peers if is_int8 else alike))
                    speeds.append(f"{ours['throughput'] / best:.1f}×")
                    sizes.append(f"{ours['MiB'] - min(peer['MiB'] for peer in alike):+}")
            rows.append([workload, str(clients), " / ".join(speeds), " / ".join(sizes)])
    return table(["workload", "clients", "throughput, float32 / int8", "MiB more"], rows)


def tables(cells):
    def figures(levels, key, digits=0):
        return " / ".join("-" if c[key] is None else f"{c[key]:.{digits}f}" for c in levels)

    header = ["server", "requests/s", "median ms", "p99 ms", "first token ms", "peak MiB"]
    header += ["quality", "% of limit", "GB/s"]
    parts = []
    for workload, own in grouped(cells, "workload").items():
        rows = [
            [
                server,
                figures(levels, "throughput", 2 if levels[0]["throughput"] < 1 else 1),
                figures(levels, "median"),
                figures(levels, "p99"),
                figures(levels[:1], "first_token"),
                figures(levels, "MiB"),
                figures(levels[-1:], "quality", 1),
                figures(levels[:1], "of_limit"),
                figures(levels[:1], "GB/s"),
            ]
            for server, levels in grouped(own, "server").items()
        ]
        parts += [f"\n{workload}\n", table(header, rows)]
    return "\n".join(parts)


def plot(cells, path):
    workloads = grouped(cells, "workload")
    figure = Figure(figsize=(3.2 * len(workloads), 3.6), layout="constrained")
    panels = figure.subplots(1, len(workloads), squeeze=False)[0]
    for panel, (workload, own) in zip(panels, workloads.items(), strict=True):
        servers = grouped(own, "server")
        clients = list(grouped(own, "clients"))
        width = 0.85 / len(servers)
        for number, (server, levels) in enumerate(servers.items()):
            shift = (number - (len(servers) - 1) / 2) * width
            places = [clients.index(cell["clients"]) + shift for cell in levels]
            bars = panel.bar(
                places,
                [cell["throughput"] for cell in levels],
                width,
                label=server,
                color=COLOURS[server.split()[0].rstrip(",")],
                alpha=0.45 if "replicas" in server or "," in server else 1,
                hatch="///" if "int8" in server else None,
                edgecolor="white",
            )
            panel.bar_label(bars, fmt="%.2g", fontsize=6)
        panel.set_xticks(range(len(clients)), clients)
        panel.set(title=workload, xlabel="clients", ylabel="requests a second")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False, fontsize=7)
    figure.savefig(path, dpi=110)
