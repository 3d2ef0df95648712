"""An argument parser with subcommands, whose errors say what to do.

pydantic-settings' own parser has no place for genienlp's flags, or for a hint at a wrong one.
"""

import argparse
import difflib
import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NoReturn

from seqserve.contract.parameters import FIELDS

USAGE_ERROR = 2  # the exit code, as argparse has it
# The flags that mean true when they have no value.
SWITCHES = frozenset(f"--{name}" for name, field in FIELDS.items() if field.type is bool)

_HELP_FORMATTER = partial(argparse.RawDescriptionHelpFormatter, max_help_position=30)


class Parser(argparse.ArgumentParser):
    """A parser whose flags may have hyphens for their underscores, but may not be shortened."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_HELP_FORMATTER, **options)
        self.commands: dict[str, Parser] = {}
        self.usual_flags = self.add_argument_group("usual flags")  # --help lists these first
        self._command_action: Any = None

    def add_command(self, name: str, summary: str, **options: Any) -> "Parser":
        """Add a subcommand, and return its parser. `options` are those of an ArgumentParser."""
        if self._command_action is None:
            self._command_action = self.add_subparsers(
                title="commands", metavar="COMMAND", required=True
            )
        command: Parser = self._command_action.add_parser(
            name, help=summary, add_help=False, **options
        )
        # Listed, it would have a group of its own above the usual flags.
        command.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
        self.commands[name] = command
        return command

    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """Return the parsed arguments, or print one line about a wrong one and exit."""
        words = list(sys.argv[1:] if args is None else args)
        end = words.index("--") if "--" in words else len(words)  # no flag comes after this
        flag_words = _give_switches_values([_with_underscores(word) for word in words[:end]])
        command = self._selected_command(flag_words)
        if not command.commands:
            self._refuse_flags_of_other_commands(command, flag_words)
        parsed, unknown = self.parse_known_args(flag_words + words[end:], namespace)
        if unknown:
            flag = _flag_of(unknown[0])
            nearest = _nearest_flag(flag, [*self.flags(), *command.flags()])
            hint = f" Did you mean {nearest}?" if nearest else ""
            message = f"{self.prog}: {flag} is not a known argument.{hint} See --help.\n"
            self.exit(USAGE_ERROR, message)
        return parsed

    def error(self, message: str) -> NoReturn:
        """Print the message without the usage, and exit."""
        self.exit(USAGE_ERROR, f"{self.prog}: {message}. See --help.\n")

    def flags(self) -> list[str]:
        """Return this parser's own flags, without those of its subcommands."""
        return [flag for action in self._actions for flag in action.option_strings]

    def _selected_command(self, words: list[str]) -> "Parser":
        """Return the parser of the subcommand that the first words name, or else this one."""
        if words and words[0] in self.commands:
            return self.commands[words[0]]._selected_command(words[1:])
        return self

    def _runnable_commands(self) -> Iterator["Parser"]:
        """Yield every subcommand that has none of its own, however deep."""
        for command in self.commands.values():
            if command.commands:
                yield from command._runnable_commands()
            else:
                yield command

    def _refuse_flags_of_other_commands(self, command: "Parser", words: list[str]) -> None:
        # Left to argparse, such a flag's value would be taken for a positional argument.
        accepted = set(command.flags())
        for flag in map(_flag_of, words):
            if not flag.startswith("--") or flag in accepted:
                continue
            takers = [
                taker.prog.removeprefix(f"{self.prog} ")
                for taker in self._runnable_commands()
                if flag in taker.flags()
            ]
            if takers:
                command.error(f"{flag} does not apply to this command, only to {_join(takers)}")


def _flag_of(word: str) -> str:
    return word.partition("=")[0]


def _with_underscores(word: str) -> str:
    """Turn --num-beams=2 into --num_beams=2, and leave a word that is no flag as it is."""
    flag, equals, value = word.partition("=")
    if not re.fullmatch(r"--[\w-]+", flag):
        return word
    return f"--{flag[2:].replace('-', '_')}{equals}{value}"


def _give_switches_values(words: list[str]) -> list[str]:
    """Add =true to each switch that is not followed by true or false."""
    completed = []
    for word, next_word in zip(words, [*words[1:], ""], strict=False):
        if word in SWITCHES and next_word.lower() not in ("true", "false"):
            word += "=true"
        completed.append(word)
    return completed


def _nearest_flag(word: str, flags: list[str]) -> str | None:
    """Return the flag that was probably meant: --http_port for --port, or --model for --modle."""
    if not word.startswith("-"):
        return None
    if name := word[2:]:
        for flag in flags:
            if flag.endswith(f"_{name}"):
                return flag
    close_matches = difflib.get_close_matches(word, flags, n=1)
    return close_matches[0] if close_matches else None


def _join(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"
