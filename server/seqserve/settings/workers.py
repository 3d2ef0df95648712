"""The settings of a model's workers, and the limits on what a request may ask of them."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ByteSize, field_validator
from pydantic_settings import NoDecode

from seqserve.contract.declaration import Command, HelpGroup, Scope, Trait
from seqserve.contract.devices import is_cpu, ranks
from seqserve.settings.fields import setting

# One worker's device, or the several that it is split over, as in cuda:0+cuda:1.
_WORKER_DEVICES = re.compile(r"cpu(\+cpu)*|cuda:\d+(\+cuda:\d+)*")
_KernelSet = Literal["auto", "off", "avx512_vnni", "avx512", "avx2", "neon_dot", "portable"]


class WorkerSettings(BaseModel):
    """Where and how a model's workers run."""

    devices: Annotated[tuple[str, ...], NoDecode] = setting(
        ("auto",),
        "The device of each generator worker: cpu,cpu or cuda:0,cuda:1. + joins several in one.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        usual_in=Command.ALL,
        traits=Trait.HOST | Trait.GENERATOR | Trait.SAME_ANSWERS,
    )
    threads: int | None = setting(
        None,
        "Threads for each worker. Default: a share of the CPU quota.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR | Trait.SAME_ANSWERS,
        ge=1,
        le=1024,
    )
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = setting(
        "auto",
        "The type of the weights. auto is float32 on a CPU, and bfloat16 on a GPU that has it.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        usual_in=Command.SERVE | Command.BATCH,
        traits=Trait.HOST | Trait.GENERATOR,
    )
    engine: Literal["auto", "native", "transformers"] = setting(
        "auto",
        "The engine. auto is native for T5, BART and their kin, and transformers for the rest.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR,
    )
    kernels: _KernelSet = setting(
        "auto",
        "The compiled CPU kernels. auto is the best that the CPU has, and off is torch.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR,
    )
    drafts: bool = setting(
        True,
        "Whether the native engine guesses tokens, and then checks them.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR | Trait.SAME_ANSWERS,
    )
    draft_history: bool = setting(
        False,
        "Let drafts learn from a caller's earlier answers.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR | Trait.SAME_ANSWERS,
    )
    int8_drafts: bool | None = setting(
        None,
        "Draft with an int8 copy of the decoder. Default: unless the model uses beams.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR | Trait.SAME_ANSWERS,
    )
    standby: bool | None = setting(
        None,
        "Keep a warm spare for each worker. Default: on a GPU.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.SAME_ANSWERS,
    )
    max_batch_size: int = setting(
        64,
        "The most instances that a worker holds at once.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR | Trait.SAME_ANSWERS,
        ge=1,
    )
    max_batch_tokens: int = setting(
        16384,
        "The most tokens that a batch may cache.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.GENERATOR | Trait.SAME_ANSWERS,
        ge=1,
    )
    max_worker_memory: ByteSize | None = setting(
        None,
        "How much a worker may grow before it is retired. Default: from the cgroup's limit.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.SAME_ANSWERS,
        gt=0,
    )
    stall_timeout: float = setting(
        10.0,
        "Seconds that a busy worker may make no progress.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        usual_in=Command.DRILL,
        traits=Trait.HOST | Trait.SAME_ANSWERS,
        ge=0.5,
    )
    start_timeout: float = setting(
        600.0,
        "Seconds that a model may take to load.",
        HelpGroup.WORKERS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST | Trait.SAME_ANSWERS,
        gt=0,
    )

    @field_validator("devices", mode="before")
    @classmethod
    def _parse_devices(cls, value: Any) -> tuple[str, ...]:
        entries = value if isinstance(value, list | tuple) else str(value).split(",")
        devices = tuple(_normalize_device(str(entry)) for entry in entries)
        if devices == ("auto",):
            return devices
        if not devices or not all(map(_WORKER_DEVICES.fullmatch, devices)):
            raise ValueError("should be auto, or a list such as cpu,cpu or cuda:0,cuda:1")
        for device in devices:
            if not is_cpu(device) and len(set(ranks(device))) < len(ranks(device)):
                raise ValueError("should join different GPUs")
        return devices


class LimitSettings(BaseModel):
    """The most that a request may ask of a model."""

    max_input_tokens: int | None = setting(
        None,
        "The most tokens in an input. Default: the model's limit.",
        HelpGroup.LIMITS,
        scope=Scope.PER_MODEL,
        ge=1,
    )
    max_output_tokens: int | None = setting(
        None,
        "The most tokens in an answer. Default: 512, or the decoder's limit if that is lower.",
        HelpGroup.LIMITS,
        scope=Scope.PER_MODEL,
        ge=1,
    )
    max_beams: int = setting(
        16,
        "The most beams that a request may ask for.",
        HelpGroup.LIMITS,
        scope=Scope.PER_MODEL,
        ge=1,
    )
    max_return_sequences: int = setting(
        16,
        "The most outputs that a request may ask for.",
        HelpGroup.LIMITS,
        scope=Scope.PER_MODEL,
        ge=1,
    )
    max_input_chars: int = setting(
        100_000,
        "The most characters in an instance.",
        HelpGroup.LIMITS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST,
        ge=1,
    )
    max_instances: int = setting(
        256,
        "The most instances in a request.",
        HelpGroup.LIMITS,
        scope=Scope.PER_MODEL,
        traits=Trait.HOST,
        ge=1,
    )


def _normalize_device(text: str) -> str:
    device = "".join(text.lower().split())
    return "cuda:0" if device == "cuda" else device
