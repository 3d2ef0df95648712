"""What /status says."""

from seqserve.front.loaded_model import LoadedModel
from seqserve.request.replies import CallerStatus, Status, WorkerStatus
from seqserve.text.prompt import placeholders


def status_of(model: LoadedModel, callers: list[CallerStatus]) -> Status:
    settings, pools = model.settings, model.stages.supervisor.pools.values()
    own = ["context", "question"] if settings.genie else ["text"]
    return Status(
        model=settings.model_name,
        source=settings.source if model.engine else None,
        dtype=model.facts.dtype if model.engine else None,
        defaults=model.defaults(),
        revision=model.revision if model.engine else None,
        engine=model.engine,
        kernels=model.kernels,
        inputs=own + (model.planner.languages.sides if model.engine else []),
        fields=list(placeholders(settings.prompt)),
        languages=model.planner.languages.codes if model.engine else [],
        adapters=list(settings.adapters),
        catalog=model.catalog,
        limits=model.limits(),
        workers=[
            WorkerStatus(
                stage=pool.stage,
                pid=worker.pid,
                helpers=list(worker.process.helpers) if worker.process else [],
                device=worker.slot.device,
                state=worker.state,
                restarts=worker.slot.restarts,
            )
            for pool in pools
            for worker in pool.workers
        ],
        crashes=sorted((c for pool in pools for c in pool.crashes), key=lambda c: c["time"]),
        callers=callers,
    )
