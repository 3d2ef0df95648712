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


def by_revision(name, *labels, by=""):
    """Return a counter's rate for each revision, which is that of the pod that it comes from."""
    counter = f"rate({series(name, *labels)}[$__rate_interval])"
    revisions = f"max by (pod,model,revision) ({series('model_info')})"
    joined = f"{counter} * on (pod,model) group_left (revision) {revisions}"
    return f"sum by ({','.join(filter(None, ('model,revision', by)))}) ({joined})"


REVISION = "{{model}} {{revision}}"
SECONDS_BY_REVISION = by_revision("request_seconds_bucket", by="le")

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
    "Revisions": [
        (
            "Requests by revision",
            "reqps",
            "A canary's share of the traffic.",
            {REVISION: by_revision("requests_total")},
        ),
        (
            "Errors by revision",
            "percentunit",
            "The share of requests that got no answer.",
            {
                REVISION: by_revision("requests_total", 'code!="ok"')
                + f" / {by_revision('requests_total')}"
            },
        ),
        (
            "Time to answer by revision, p95",
            "s",
            "Of a whole request.",
            {REVISION: f"histogram_quantile(0.95, {SECONDS_BY_REVISION})"},
        ),
        (
            "Warnings by revision",
            "short",
            "For each instance.",
            {
                REVISION + " {{code}}": by_revision("warnings_total", by="code")
                + f" / ignoring (code) group_left {by_revision('instances_total')}"
            },
        ),
        (
            "Confidence by revision",
            "percentunit",
            "The mean probability of a choice, or of an answer's tokens. It is not calibrated.",
            {REVISION: f"{by_revision('confidence_sum')} / {by_revision('confidence_count')}"},
        ),
        (
            "Pods by revision",
            "short",
            "After a failed reload, the old revision serves.",
            {
                REVISION: f"count by (model,revision) ({series('model_info')})",
                "{{model}} failed reloads": f"sum by (model) ({series('reload_failed')}) > 0",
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
    top = 0
    for title, row in ROWS.items():
        place = {"x": 0, "y": top, "w": WIDTH * COLUMNS, "h": 1}
        panels.append({"type": "row", "title": title, "gridPos": place})
        for index, contents in enumerate(row):
            line, column = divmod(index, COLUMNS)
            place = {"x": column * WIDTH, "y": top + 1 + line * HEIGHT, "w": WIDTH, "h": HEIGHT}
            panels.append(panel(*contents) | {"gridPos": place})
        top = place["y"] + HEIGHT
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
        "panels": [entry | {"id": number} for number, entry in enumerate(panels, 1)],
    }
