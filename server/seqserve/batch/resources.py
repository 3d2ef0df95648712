"""Finds the threads, GPUs and memory that Ray or Spark has assigned to the current task."""

import os
import sys
import warnings
from typing import Any

_GPU_TASK_WARNING = (
    "Ray ends a GPU task's process after each block, so the model loads each time. Give "
    "map_batches the class, BatchPredictor, with fn_constructor_args: it then loads once an actor."
)


def task_resource_settings() -> dict[str, Any]:
    """Return the settings that keep a model within this task's share of the machine.

    A setting that has its own SEQSERVE_ variable is left out, so that the variable wins.
    """
    settings: dict[str, Any] = {}
    memory_bytes = int(os.environ.get("PYSPARK_EXECUTOR_MEMORY_MB", 0)) << 20
    threads = os.environ.get("OMP_NUM_THREADS", "")  # Both Ray and Spark set it.
    if threads.isdigit():
        settings["threads"] = max(1, int(threads))

    has_gpu = False
    # A process that has not imported one of these is not running a task of it.
    ray = sys.modules.get("ray")
    pyspark = sys.modules.get("pyspark")
    if ray and ray.is_initialized() and ray.get_runtime_context().get_task_id():
        assigned = ray.get_runtime_context().get_assigned_resources()
        settings["threads"] = max(1, int(assigned.get("CPU", 1)))
        memory_bytes = int(assigned.get("memory", 0))
        has_gpu = bool(assigned.get("GPU"))
        if not has_gpu:
            settings["devices"] = "cpu"
        elif not ray.get_runtime_context().get_actor_id():
            warnings.warn(_GPU_TASK_WARNING, stacklevel=1)
    elif pyspark and (task := pyspark.TaskContext.get()):
        gpus = task.resources()["gpu"].addresses if "gpu" in task.resources() else []
        has_gpu = bool(gpus)
        settings["threads"] = task.cpus()
        settings["devices"] = [f"cuda:{address}" for address in gpus] or "cpu"

    if memory_bytes > 0:
        if not has_gpu:  # on a GPU, this setting is of the card's memory
            settings["max_model_memory"] = memory_bytes
        settings["max_worker_memory"] = memory_bytes // 2
    return {
        name: value
        for name, value in settings.items()
        if f"SEQSERVE_{name.upper()}" not in os.environ
    }
