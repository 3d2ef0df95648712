"""Gathers what `/status` says of each model."""

from typing import Any

from seqserve.front.models.entry import Entry
from seqserve.front.models.registry import Registry
from seqserve.request.replies import Holding, ModelStatus, ModelTask, WorkerStatus
from seqserve.settings import PARAMETER_DEFAULTS
from seqserve.text.prompt import placeholders
from seqserve.workers.pool import Pool
from seqserve.workers.worker import Worker


def status_of(entry: Entry, registry: Registry) -> ModelStatus:
    """Return a model's status. What only a loaded generator can tell is empty until then."""
    settings, with_workers = entry.settings, entry.model or entry.arriving
    shared_pools = list(with_workers.stages.shared.values()) if with_workers else []
    pools = [shared.pool for shared in shared_pools]
    crashes = (crash for pool in pools for crash in pool.crashes)
    status = ModelStatus(
        name=entry.name,
        state="loading" if entry.arriving and not entry.model else entry.state,
        memory=registry.pools.footprint(shared_pools),
        model=entry.name,
        source=None,
        dtype=None,
        defaults={},
        revision=entry.model.revision if entry.model else None,
        weights=None,
        digests=entry.model.digests if entry.model else {},
        engine=None,
        kernels=None,
        inputs=["context", "question"] if settings.genie else ["text"],
        fields=list(placeholders(settings.prompt)),
        tasks=_tasks_of(entry),
        labels=settings.choices or [],
        entity_types=list(entry.model.stages.annotator_facts.types) if entry.model else [],
        languages=[],
        language_pairs=list(settings.language_pairs),
        adapters=list(settings.adapters),
        annotators=settings.annotators,
        catalog=entry.model.catalog if entry.model else None,
        limits=limits_of(entry, registry),
        workers=[_worker_status(pool, worker) for pool in pools for worker in pool.workers],
        crashes=sorted(crashes, key=lambda crash: crash["time"]),
    )
    if (model := entry.model) and model.engine:
        # On a GPU, only a worker knows which kernels it could prove.
        reported = (worker.report.kernels for pool in pools for worker in pool.workers)
        status["kernels"] = next(filter(None, reported), model.facts.kernels)
        status["source"], status["weights"] = settings.source, model.weights.revision
        status["engine"], status["dtype"] = model.engine, model.facts.dtype
        status["defaults"] = model.decoding_defaults()
        status["inputs"] += model.planner.languages.sides
        status["languages"] = model.planner.languages.codes
        if pairs := model.translator.known_pairs:
            status["language_pairs"] = [f"{source}-{target}" for source, target in pairs]
    if entry.error or (entry.listed.error and not entry.model):
        status["error"] = entry.error or entry.listed.error
    if reload_error := entry.reload_error or registry.list_error:
        status["reload_error"] = reload_error
    return status


def _tasks_of(entry: Entry) -> list[ModelTask]:
    """Return what a model is for. Until it has loaded, only its settings can tell."""
    settings, model = entry.settings, entry.model if entry.model and entry.model.engine else None
    tasks: list[ModelTask]
    is_translator = settings.language_pairs or settings.translator == "true"
    if not settings.generates:
        return ["entities"]
    if settings.choices:
        tasks = ["label"]
    elif model.translator.traits.is_dedicated if model else is_translator:
        tasks = ["translate"]
    else:
        tasks = ["ask", "label"]
        if model and (model.translator.known_pairs or model.planner.languages.sides):
            tasks.insert(0 if settings.target_language else 2, "translate")
    return [*tasks, "entities"] if settings.annotators else tasks


def limits_of(entry: Entry, registry: Registry) -> dict[str, Any]:
    """Return the limits that are in force for a model, by the names of their settings."""
    settings, server, model = entry.settings, registry.settings, entry.model
    limits = {
        name: getattr(server if name in server.SERVER_ONLY else settings, name)
        for name, _ in settings
        if (name.startswith("max_") or name.endswith("_timeout")) and name not in PARAMETER_DEFAULTS
    }
    if model and model.engine:
        limits |= model.planner.limits()
    return limits | {
        "max_instances": min(settings.max_instances, server.max_queue),
        "max_buffered_bytes": server.buffered_bytes,
        "max_model_memory": registry.budget.limit,
        "max_worker_memory": settings.max_worker_memory
        or registry.pools.supervisor.default_max_worker_memory,
        "threads": model.stages.threads if model else None,
    }


def helper_statuses(registry: Registry) -> list[WorkerStatus]:
    """Return the workers of the helpers, which belong to no model."""
    pools = (pool for pool in registry.pools.supervisor.pools if pool.limits.is_helper)
    return [_worker_status(pool, worker) for pool in pools for worker in pool.workers]


def _worker_status(pool: Pool, worker: Worker) -> WorkerStatus:
    status = WorkerStatus(
        stage=pool.stage,
        pid=worker.pid,
        helpers=list(worker.process.helpers) if worker.process else [],
        device=worker.slot.device,
        state=worker.state,
        restarts=worker.slot.restarts,
        cache_use=worker.cache_use if pool.jobs.held_by(worker) else 0.0,
        holds=[
            Holding(caller=caller, request_id=request_id, jobs=jobs, has_ended=has_ended)
            for (caller, request_id, has_ended), jobs in pool.jobs.holdings(worker).items()
        ],
    )
    if worker.report.fallback:
        status["fallback"] = worker.report.fallback
    return status
