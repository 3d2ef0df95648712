"""What is declared about each setting and each request parameter.

A declaration says who may set the name, which commands it applies to, and where `--help` lists it.
Every list of names, such as the settings that a model folder may not set, is derived from these.
The parameters are declared in `contract/parameters.py`, and the other settings in `settings/`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, Flag, auto


class Scope(Flag):
    """Who may set a name."""

    OPERATOR = auto()  # by a flag, a variable or an argument in Python
    ENTRY = auto()  # an entry of `models`, for its own model
    FOLDER = auto()  # a model folder's seqserve.toml, which may come from anyone
    REQUEST = auto()
    INSTANCE = auto()  # one instance of a request, or one row of a table

    PER_MODEL = OPERATOR | ENTRY | FOLDER
    PER_REQUEST = PER_MODEL | REQUEST
    PER_INSTANCE = PER_REQUEST | INSTANCE


class Command(Flag):
    """The commands that take settings as flags."""

    NONE = 0
    SERVE = auto()
    PREDICT = auto()
    TRANSLATE = auto()
    EVALUATE = auto()
    CALIBRATE = auto()
    TRAIN = auto()
    DRILL = auto()
    GENIENLP_KFSERVER = auto()
    GENIENLP_SERVER = auto()  # JSON lines, with no HTTP

    GENIENLP = GENIENLP_KFSERVER | GENIENLP_SERVER
    HTTP_SERVERS = SERVE | GENIENLP_KFSERVER
    SERVERS = SERVE | GENIENLP
    ON_ROWS = PREDICT | EVALUATE | CALIBRATE | TRAIN
    BATCH = ON_ROWS | TRANSLATE
    ALL = SERVERS | BATCH | DRILL


class HelpGroup(Enum):
    """The headings of `--help`, in their order."""

    MODEL = "model"
    LISTENERS = "listeners"
    TRANSLATION = "translation"
    DECODING = "decoding"
    ANSWERS = "form of an answer"
    INPUTS = "unusual inputs"
    ENTITIES = "entities"
    REDACTION = "redaction"
    SEVERAL_MODELS = "several models"
    WORKERS = "workers"
    LIMITS = "limits"
    GENIENLP = "genienlp models"


class Trait(Flag):
    """What other code needs to know of a name. Most names have none of these."""

    NONE = 0

    # In a file of settings, the value may be a path from that file's folder, or a list of such.
    PATH = auto()
    # The value is a table from names to such paths.
    PATH_TABLE = auto()
    # A model folder's table may name only files inside that folder.
    CONFINED = auto()
    # A value with a colon names Python code to run, and a model folder may not give one.
    MAY_NAME_CODE = auto()

    # It is about the host, so the translator that is served beside the default model has it too.
    HOST = auto()
    # Only seqserve's own listeners can do what it asks, so KServe's ModelServer refuses it.
    LISTENER = auto()
    # Two models share generator workers only if they agree on it.
    GENERATOR = auto()
    # It cannot change an answer, so a run of `predict` may be resumed with another value.
    SAME_ANSWERS = auto()

    # It constrains the whole answer, and a request has at most one such. As a setting, it may be
    # `@file`, which for a model folder must be inside that folder.
    CONSTRAINT = auto()
    # It is a list of the names of HTML or XML elements.
    TAG_LIST = auto()
    # It also applies to a request that only annotates.
    WITHOUT_GENERATING = auto()
    # It is refused in a translation through English, because it is about one model's tokens, or
    # about an answer that the second model never sees whole.
    NO_PIVOT = auto()


# Without `eq`, it can be hashed whatever its fields are, which pydantic needs of metadata.
@dataclass(frozen=True, eq=False)
class Declaration:
    """The facts about one setting or parameter, apart from its type and default."""

    description: str
    group: HelpGroup
    scope: Scope
    commands: Command  # it is a flag of these, and any other command refuses it
    usual_in: Command  # these list it among their usual flags, and not in its group
    traits: Trait


def names_with(declarations: Mapping[str, Declaration], trait: Trait) -> tuple[str, ...]:
    """Return the names that have a trait, in the order of their declarations."""
    return tuple(name for name, declared in declarations.items() if trait in declared.traits)
