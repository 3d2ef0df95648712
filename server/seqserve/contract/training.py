"""What `seqserve train` tells the process that trains, and the files that they share.

All of it is in a work folder beside the output, which is deleted once the output is whole.
"""

from dataclasses import dataclass
from pathlib import Path

from seqserve.contract.wire import wire

WORK_FOLDER_VERSION = 1


@wire
@dataclass(frozen=True)
class TrainingPair:
    """The tokens that the model gets for one segment when it serves, and those it should write."""

    input_ids: list[int]
    target_ids: list[int]  # with any opening token, and with no end token
    start_token: int | None = None  # the decoder's, if it is not the model's usual one


@wire
@dataclass(frozen=True)
class VocabularyJob:
    """Asks for a copy of a model whose tokenizer can write all these characters."""

    model_folder: str
    tokenizer_folder: str
    adapter_folder: str | None  # to merge into the model
    characters: str


@wire
@dataclass(frozen=True)
class TrainingJob:
    """Asks for a model to be trained."""

    model_folder: str
    lora_base: str | None  # the name by which an adapter refers to its base, if it can
    new_token_ids: list[int]  # whose embeddings must be learnt
    training: list[TrainingPair]
    validation: list[TrainingPair]
    labels: list[str]  # of a router
    labels_as_tokens: list[str]  # those that may become tokens, since no input has them
    translates: bool
    uses_lora: bool
    seconds: float  # that the whole command may take, over all its runs
    seconds_to_finish: float  # of those, what the command needs after training
    started: float  # this run of the command, by time.time()
    batch_size: int
    epochs: float | None
    learning_rate: float | None
    threads: int
    uses_cpu: bool
    seed: int


class WorkFolder:
    """The paths in the work folder of one output."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = path / "run.json"  # its version, and what a resumed run must share
        self.lock = path / "lock"
        self.job = path / "job.json"
        self.base = path / "base"  # the model to start from, if the given one had to be changed
        self.new_tokens = path / "new-tokens.json"  # the id of each, by its character
        self.checkpoint = path / "checkpoint.pt"  # what a killed run resumes from
        self.stop = path / "stop"  # While it exists, training ends at its next step.
        self.result = path / "result"  # which becomes the output
        self.report = path / "report.json"
