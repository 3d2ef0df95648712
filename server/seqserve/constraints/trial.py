"""A process that tries each new constraint in a fork, where it can hang or crash at no cost.

It reads the vocabulary, and then a constraint a line. It writes a line for each when it is known.
"""

import json
import os
import resource
import signal
import sys

from seqserve.constraints.grammar import Compiler, Guide
from seqserve.constraints.lark import ConstraintError
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract import wire
from seqserve.contract.generation import Constraint

SECONDS = 2
MAX_BYTES = 512 << 20


def problem(compiler: Compiler, constraint: Constraint) -> str | None:
    try:
        compiled = compiler.compile(constraint)
    except ConstraintError as error:
        return str(error)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return "is not well formed"
    # Beams and drafts need a way back, which some of Lark's extensions lack.
    guide, tokens = Guide(compiler, compiled, []), compiler.vocabulary.by_byte.values()
    for token in tokens:
        guide.accepts([token])
    return guide.obstacle([]) if not guide.accepts([]) else None


def _answer(compiler: Compiler, number: int, constraint: Constraint) -> None:
    if (pid := os.fork()) == 0:
        with open("/proc/self/statm") as file:
            most = int(file.read().split()[0]) * resource.getpagesize() + MAX_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        before = _peak_bytes()
        _say(number, problem(compiler, constraint), _peak_bytes() - before)
    elif os.waitpid(pid, 0)[1]:
        _say(number, f"is too complex: compiling may take {SECONDS} s and {MAX_BYTES >> 20} MiB")


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _say(number: int, found: str | None, size: int = 0) -> None:
    os.write(1, json.dumps([number, found, size]).encode() + b"\n")


def main() -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # it ends when its input does
        signal.signal(number, signal.SIG_IGN)
    compiler = Compiler(Vocabulary(*json.loads(sys.stdin.readline())))
    compiler.vocabulary.lacks("a")  # so that each fork has its tables
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _answer(compiler, *wire.decode(line.encode()))
            finally:
                os._exit(0)


if __name__ == "__main__":
    main()
