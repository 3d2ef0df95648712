"""The Grafana dashboard. The chart puts its own series' labels in place of OURS."""

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
MODEL = 'model=~"$model"'
WIDTH, HEIGHT, COLUMNS = 8, 8, 3


def series(name, *labels):
    return f"seqserve_{name}{{{','.join(('OURS', MODEL, *labels))}}}"


def rate(name, *labels, by="", function="rate"):
    return f"sum by ({by}) ({function}({series(name, *labels)}[$__rate_interval]))"


def quantile(share, name, by=""):
    buckets = rate(f"{name}_bucket", by=f"le,{by}".strip(","))
    return f"histogram_quantile({share}, {buckets})"


def spread(name):
    return {f"{{{{model}}}} p{n}": quantile(n / 100, name, "model") for n in (50, 95, 99)}


def ratio(above, below, by=""):
    return f"{rate(above, by=by)} / {rate(below, by=by)}"


# A title, a unit, what to make of it, and the queries by their legends.
ROWS = {
    "Traffic": [
        (
            "Requests",
            "reqps",
            "Answered or not.",
            {"{{model}}": rate("requests_total", by="model")},
        ),
        (
            "Errors by code",
            "reqps",
            "overloaded and deadline_exceeded call for more replicas.",
            {"{{model}} {{code}}": rate("requests_total", 'code!="ok"', by="model,code") + " > 0"},
        ),
        (
            "Tokens a second",
            "short",
            "Read by the encoder, and generated.",
            {
                "{{model}} in": rate("input_tokens_sum", by="model"),
                "{{model}} out": rate("output_tokens_total", by="model"),
            },
        ),
    ],
    "Latency": [
        ("Time to answer", "s", "Of a whole request.", spread("request_seconds")),
        ("Time to the first token", "s", "From joining the queue.", spread("first_token_seconds")),
        (
            "Time by stage, p95",
            "s",
            "generate includes the queue.",
            {
                "{{stage}}": quantile(0.95, "stage_seconds", "stage"),
                "queue": quantile(0.95, "queue_seconds"),
            },
        ),
    ],
    "Load": [
        (
            "Queue",
            "short",
            "Instances waiting or running.",
            {"{{pod}} {{model}}": series("queue_depth")},
        ),
        (
            "Batch size",
            "short",
            "Mean jobs in a step.",
            {"{{stage}}": ratio("batch_size_sum", "batch_size_count", "stage")},
        ),
        (
            "Cache use",
            "percentunit",
            "When it is full, jobs wait. See max_batch_tokens.",
            {"{{pod}} {{model}}": series("cache_use")},
        ),
    ],
    "Workers": [
        (
            "Draft acceptance",
            "percentunit",
            "The share of guessed tokens that were right.",
            {"accepted": ratio("draft_tokens_accepted_total", "draft_tokens_total")},
        ),
        (
            "Restarts",
            "short",
            "/status and the log have each one's cause.",
            {
                "{{model}} {{stage}} {{reason}}": rate(
                    "worker_restarts_total", by="model,stage,reason", function="increase"
                )
                + " > 0"
            },
        ),
        (
            "Quarantine and ready workers",
            "short",
            "The log names the request of each quarantined input.",
            {
                "quarantined inputs": f"sum({series('quarantined_inputs')})",
                "{{stage}} workers": f"sum by (stage) ({series('workers_ready')})",
            },
        ),
    ],
}


def panel(title, unit, description, queries):
    most = {"max": 1} if unit == "percentunit" else {}
    return {
        "type": "timeseries",
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "fieldConfig": {"defaults": {"unit": unit, "min": 0, "noValue": "None"} | most},
        "targets": [
            {"refId": name, "expr": query, "legendFormat": legend}
            for name, (legend, query) in zip("ABC", queries.items(), strict=False)
        ],
    }


def dashboard():
    panels = []
    for number, (title, row) in enumerate(ROWS.items()):
        top = number * (HEIGHT + 1)
        place = {"x": 0, "y": top, "w": WIDTH * COLUMNS, "h": 1}
        panels.append({"type": "row", "title": title, "gridPos": place})
        for column, one in enumerate(row):
            place = {"x": column * WIDTH, "y": top + 1, "w": WIDTH, "h": HEIGHT}
            panels.append(panel(*one) | {"gridPos": place})
    source = {"name": "datasource", "type": "datasource", "query": "prometheus"}
    model = {"name": "model", "type": "query", "datasource": SOURCE, "refresh": 2, "multi": True}
    model |= {"query": "label_values(seqserve_model_state{OURS}, model)"}
    model |= {"includeAll": True, "allValue": ".*", "current": {"text": "All", "value": "$__all"}}
    return {
        "title": "seqserve",
        "tags": ["seqserve"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [source, model]},
        "panels": [one | {"id": number} for number, one in enumerate(panels, 1)],
    }
