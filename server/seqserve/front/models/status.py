"""What /status says."""

from typing import Any

from seqserve.front.models.entry import Entry
from seqserve.front.models.registry import Registry
from seqserve.request.replies import Holding, ModelStatus, WorkerStatus
from seqserve.settings import PARAMETER_DEFAULTS
from seqserve.text.prompt import placeholders
from seqserve.workers.pool import Pool
from seqserve.workers.worker import Worker


def status_of(entry: Entry, registry: Registry) -> ModelStatus:
    settings, present = entry.settings, entry.model or entry.arriving
    shared = list(present.stages.shared.values()) if present else []
    pools = [one.pool for one in shared]
    model = entry.model if entry.model and entry.model.engine else None  # with a generator
    inputs = ["context", "question"] if settings.genie else ["text"]
    on_gpus = (w.report.kernels for pool in pools for w in pool.workers if w.report.kernels)
    pairs = model.planner.translator.pairs if model else []
    found = ModelStatus(
        name=entry.name,
        state=entry.state if entry.model or not entry.arriving else "loading",
        memory=registry.pools.footprint(shared),
        model=entry.name,
        source=settings.source if model else None,
        dtype=model.facts.dtype if model else None,
        defaults=model.defaults() if model else {},
        revision=model.revision if model else None,
        engine=model.engine if model else None,
        kernels=next(on_gpus, model.facts.kernels) if model else None,
        inputs=inputs + (model.planner.languages.sides if model else []),
        fields=list(placeholders(settings.prompt)),
        languages=model.planner.languages.codes if model else [],
        language_pairs=["-".join(pair) for pair in pairs] or list(settings.language_pairs),
        adapters=list(settings.adapters),
        catalog=entry.model.catalog if entry.model else None,
        limits=limits_of(entry, registry),
        workers=[_worker(pool, worker) for pool in pools for worker in pool.workers],
        crashes=sorted((c for pool in pools for c in pool.crashes), key=lambda c: c["time"]),
    )
    if error := entry.error or (not entry.model and entry.listed.error):
        found["error"] = error
    if error := entry.reload_error or registry.list_error:
        found["reload_error"] = error
    return found


def limits_of(entry: Entry, registry: Registry) -> dict[str, Any]:
    """Those in force."""
    settings, server, model = entry.settings, registry.settings, entry.model
    limits = {
        name: getattr(server if name in server.SERVER_ONLY else settings, name)
        for name, _ in settings
        if (name.startswith("max_") or name.endswith("_timeout")) and name not in PARAMETER_DEFAULTS
    }
    return (
        limits
        | (model.planner.limits() if model and model.engine else {})
        | {
            "max_instances": min(settings.max_instances, server.max_queue),
            "max_buffered_bytes": server.buffered_bytes,
            "max_model_memory": registry.budget.limit,
            "max_worker_memory": settings.max_worker_memory or registry.pools.supervisor.share,
            "threads": model.stages.threads if model else None,
        }
    )


def _worker(pool: Pool, worker: Worker) -> WorkerStatus:
    found = WorkerStatus(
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
        found["fallback"] = worker.report.fallback
    return found
