"""Reads the rows to train on, reports those that cannot be used, and holds some out."""

import argparse
import hashlib
import json
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqserve.batch.columns import InputColumns
from seqserve.batch.reader import RowReader
from seqserve.commands.evaluate.examples import Example
from seqserve.commands.predict.config import RunConfig
from seqserve.commands.predict.inputs import InputRows
from seqserve.contract.errors import StartError
from seqserve.formats.tables import Row, column_key
from seqserve.request.schema import has_text
from seqserve.text.languages import parse_language
from seqserve.translation.files.base import DocumentError
from seqserve.translation.files.memory_files import read_memory

PAIR_SUFFIXES = (".po", ".tmx", ".xlf", ".xliff")
MAX_LABELS, MAX_LABEL_CHARS, MIN_ROWS_FOR_A_LABEL = 1000, 100, 3  # the last is a mean
HELD_OUT_SHARE = 0.1
MIN_ROWS = 10
MAX_LINES_SHOWN = 20  # for one kind of problem


@dataclass
class Problems:
    """The rows that are left out or changed, by what is wrong with them."""

    rows_by_problem: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))

    def add(self, row: Row, problem: str) -> None:
        self.rows_by_problem[problem].append(row)

    def report(self) -> None:
        """Print each problem with its rows' lines, and forget them."""
        for problem, rows in self.rows_by_problem.items():
            places = [f"{row.file}:{row.line}" if row.file else str(row.line) for row in rows]
            listed = ", ".join(places[:MAX_LINES_SHOWN])
            if len(places) > MAX_LINES_SHOWN:
                listed += f" and {len(places) - MAX_LINES_SHOWN} more"
            print(f"Line{'s' if len(rows) > 1 else ''} {listed}: {problem}.", file=sys.stderr)
        self.rows_by_problem.clear()


@dataclass
class TrainingData:
    """The examples on either side of the split, and what kind of task they are."""

    training: list[Example]
    held_out: list[Example]
    columns: InputColumns
    labels: list[str] | None = None  # if the targets are a small set of them
    language_pair: tuple[str, str] | None = None  # if they are translations
    are_messages: bool = False  # from a localisation file, with their placeholders


def read_training_data(
    args: argparse.Namespace, config: RunConfig, problems: Problems, max_held_out: int
) -> TrainingData:
    """Read `--input` and any `--validation`. Raises StartError if too little can be used."""
    are_pairs = [Path(name).suffix.lower() in PAIR_SUFFIXES for name in args.input]
    languages = config.settings.model_dump(include={"source_language", "target_language"})
    if all(are_pairs):
        examples, pair = _read_pairs(args.input, config.settings.encoding, **languages)
        validation: list[Example] = []
        if args.validation:
            validation, _ = _read_pairs([args.validation], config.settings.encoding, *pair)
        data = TrainingData(examples, validation, InputColumns(), None, pair, are_messages=True)
    elif any(are_pairs):
        raise StartError("--input should be all tables, or all gettext, XLIFF and TMX files")
    else:
        examples = _read_rows(args.input, args, config, problems)
        validation = (
            _read_rows([args.validation], args, config, problems) if args.validation else []
        )
        data = TrainingData(examples, validation, config.columns)
        if languages["target_language"]:
            source = _code("source_language", languages["source_language"] or "en")
            data.language_pair = source, _code("target_language", languages["target_language"])
        else:
            data.labels = _unify_labels([*examples, *validation], problems)
    hold_out(data, max_held_out)
    return data


def require_enough(training: int, held_out: int) -> None:
    """Raise StartError unless so many rows will do."""
    if training + held_out < MIN_ROWS or not training or not held_out:
        raise StartError(
            f"Only {training} rows can be trained on, and {held_out} held out. "
            f"Bring at least {MIN_ROWS} with different texts, and hundreds if you can"
        )


def _read_rows(
    names: list[str], args: argparse.Namespace, config: RunConfig, problems: Problems
) -> list[Example]:
    if not args.target_column:
        raise StartError("name the column of the right answers with --target_column")
    columns = replace(config.columns, reference=args.target_column)
    reader = RowReader(columns, args.format, config.settings.encoding)
    examples = []
    for row in InputRows.open(names, reader).rows:
        cells = {column_key(name): cell for name, cell in row.cells.items()}
        target = cells.get(column_key(args.target_column))
        if not isinstance(target, str | None):
            target = json.dumps(target, ensure_ascii=False)
        if row.problem:
            problems.add(row, f"left out, as {row.problem}")
        elif not (target and target.strip()):
            problems.add(row, f"left out, with no {args.target_column}")
        elif not has_text(instance := columns.instance(row.cells)):
            problems.add(row, f"left out, with no {config.columns.describe()}")
        else:
            examples.append(Example(row, instance, target.strip().replace("\r\n", "\n"), None))
    return examples


def _read_pairs(
    names: list[str], encoding: str | None, source_language: str | None, target_language: str | None
) -> tuple[list[Example], tuple[str, str]]:
    """Return the finished translations of one pair of languages, and that pair."""
    wanted_source = source_language and _code("source_language", source_language)
    wanted_target = target_language and _code("target_language", target_language)
    by_pair: dict[tuple[str, str], dict[str, Example]] = defaultdict(dict)
    for name in names:
        try:
            for unit in read_memory(Path(name), encoding):
                source = _code(name, unit.source_language or wanted_source or "en")
                target = _code(name, unit.target_language)
                is_wanted = wanted_source in (None, source) and wanted_target in (None, target)
                if is_wanted and not unit.is_variant and unit.translation.strip():
                    row = Row(unit.line, {"text": unit.text}, file=name if len(names) > 1 else None)
                    example = Example(row, row.cells, unit.translation.strip(), None)
                    by_pair[source, target].setdefault(unit.text, example)
        except (DocumentError, OSError) as error:
            raise StartError(f"Cannot read {name}: {error}") from None
    # A TMX file gives each pair both ways, and first the way that it was written.
    pairs = [pair for index, pair in enumerate(by_pair) if pair[::-1] not in [*by_pair][:index]]
    if len(pairs) != 1:
        listed = ", ".join(map("-".join, pairs))
        raise StartError(
            f"--input has the pairs {listed}. Choose with --source_language and --target_language"
            if pairs
            else "--input has no finished translation in these languages"
        )
    return list(by_pair[pairs[0]].values()), pairs[0]


def _code(where: str, language: str) -> str:
    if tag := parse_language(language):
        return tag.code
    raise StartError(f"{where}: {language!r} is no known language")


def _unify_labels(examples: list[Example], problems: Problems) -> list[str] | None:
    """Return the labels, or None if the targets are free text.

    Labels that differ only by case or spaces all take the commonest of their spellings.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        spellings[_label_key(example.target)][example.target or ""] += 1
    are_few = len(spellings) <= min(MAX_LABELS, len(examples) / MIN_ROWS_FOR_A_LABEL)
    if not examples or not are_few or max(map(len, spellings)) > MAX_LABEL_CHARS:
        return None
    if len(spellings) == 1:
        raise StartError("Every row has the same target, so there is nothing to learn")
    labels = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
    for example in examples:
        label = labels[_label_key(example.target)]
        if example.target != label:
            problems.add(example.row, f"{example.target!r} is taken for {label!r}")
            example.target = label
    return sorted(labels.values())


def _label_key(label: str | None) -> str:
    return "".join((label or "").casefold().split())


def hold_out(data: TrainingData, max_rows: int) -> None:
    """Move some examples out of training, unless there is a validation file.

    Equal texts stay on one side, and each label keeps its share of the rows on both.
    """
    groups: dict[bytes, list[Example]] = defaultdict(list)
    for example in data.training:
        groups[_text_key(example.instance)].append(example)
    held_keys = {_text_key(example.instance) for example in data.held_out}
    if not data.held_out:
        share = min(HELD_OUT_SHARE, max_rows / max(1, len(data.training)))
        keys_by_label: dict[str | None, list[bytes]] = defaultdict(list)
        for key in sorted(groups):  # which is a random order, and the same in every run
            keys_by_label[groups[key][0].target if data.labels else None].append(key)
        # Every label keeps its first text for training.
        candidates = [key for keys in keys_by_label.values() for key in keys[1:]]
        count = min(len(candidates), max(2, round(share * len(groups))))
        held_keys = {candidates[index * len(candidates) // count] for index in range(count)}
        data.held_out = [example for key in sorted(held_keys) for example in groups[key]]
    data.training = [
        example for key, group in groups.items() if key not in held_keys for example in group
    ]


def _text_key(instance: dict[str, Any]) -> bytes:
    text = " ".join(str(value) for _, value in sorted(instance.items()))
    return hashlib.sha256(" ".join(text.casefold().split()).encode(errors="replace")).digest()
