"""Has the server's own pipeline turn examples into the tokens that the model reads and writes."""

from seqserve.commands.evaluate.examples import Example
from seqserve.commands.predict.answering import RowAnswerer
from seqserve.commands.progress import progress_bar
from seqserve.commands.train.rows import Problems, TrainingData
from seqserve.contract.training import TrainingPair
from seqserve.request.errors import InputTooLongError, RequestError
from seqserve.request.schema import Request
from seqserve.settings import Settings


def characters_to_write(data: TrainingData, settings: Settings) -> str:
    """Return the characters that the tokenizer must have, in the order of their code points."""
    characters = set(settings.prompt.replace("{", "").replace("}", ""))
    if settings.entity_markup != "off":
        characters |= {*settings.entity_start, *settings.entity_end, *"()|;"}
    for example in (*data.training, *data.held_out):
        in_target = set(example.target or "")
        if data.language_pair:  # The model never writes what is copied from the source.
            in_target -= {*str(example.instance), "\n"}
        characters |= in_target
    return "".join(sorted(filter(lambda character: character.isprintable(), characters))) + (
        "\n" if "\n" in characters else ""
    )


def labels_in_no_input(data: TrainingData, settings: Settings) -> list[str]:
    """Return the labels that can become tokens with no change to how an input is read."""
    if settings.entity_markup != "off":  # which brings words that no row has
        return []
    instances = (example.instance for example in (*data.training, *data.held_out))
    inputs = "\n".join(
        [settings.prompt, *(str(value) for row in instances for value in row.values())]
    )
    return [label for label in data.labels or () if len(label) > 3 and label not in inputs]


async def encode_examples(
    answerer: RowAnswerer, examples: list[Example], problems: Problems
) -> tuple[list[Example], list[TrainingPair]]:
    """Return the examples that the model can take, and their pairs. The others are `problems`."""
    service = answerer.service
    usable, pairs = [], []
    group_size = service.max_instances()
    with progress_bar(total=len(examples), unit=" rows", leave=False) as bar:
        for start in range(0, len(examples), group_size):
            group = examples[start : start + group_size]
            request = Request([example.instance for example in group], answerer.parameters)
            targets = [example.target or "" for example in group]
            outcomes = await service.training_pairs(request, targets)
            for example, outcome in zip(group, outcomes, strict=True):
                if isinstance(outcome, RequestError):
                    problems.add(example.row, f"left out, as {_reason(outcome)}")
                else:
                    usable.append(example)
                    pairs += outcome
            bar.update(len(group))
    return usable, pairs


def _reason(error: RequestError) -> str:
    if isinstance(error, InputTooLongError):
        unit = "tokens" if "tokens" in error.items[0] else "characters"
        return f"it is too long: the limit is {error.items[0]['limit']} {unit}"
    return error.message_about("it").replace("it: ", "its ", 1).rstrip(".")
