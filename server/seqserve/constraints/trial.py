"""A process that tries each new constraint in a fork, where it can hang or crash at no cost.

Its input and output are lines of JSON. It reads the vocabulary first, and then a line of
`[number, constraint]` for each trial. Trials run at the same time, and each writes a line of
`[number, problem or null, bytes of memory once compiled]` when it ends.

A trial takes two forks. The inner one compiles under limits on time and memory. The outer one waits
for it, and answers in its place if it is killed.
"""

import json
import os
import resource
import signal
import sys
from pathlib import Path

from seqserve.constraints.grammar import ConstraintCompiler, ConstraintMatcher
from seqserve.constraints.lark import ConstraintError
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract import wire
from seqserve.contract.generation import Constraint

MAX_SECONDS = 2
MAX_BYTES = 512 << 20
_TOO_COMPLEX = f"is too complex: compiling may take {MAX_SECONDS} s and {MAX_BYTES >> 20} MiB"


def main() -> None:
    """Run trials until the input ends."""
    # The front stops this process by closing its input, so a terminal's signals are ignored.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    exported, size = json.loads(sys.stdin.readline())
    compiler = ConstraintCompiler(Vocabulary(exported, size))
    compiler.vocabulary.unwritable_characters("a")  # builds its tables once, for every fork
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the kernel reaps the outer forks
    for line in sys.stdin:
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                number, constraint = wire.decode(line.encode())
                _run_trial(compiler, number, constraint)
            finally:
                os._exit(0)  # both forks end here


def _run_trial(compiler: ConstraintCompiler, number: int, constraint: Constraint) -> None:
    pid = os.fork()
    if pid == 0:
        _limit_resources()
        peak_before = _peak_bytes()
        problem = _find_problem(compiler, constraint)
        _write_verdict(number, problem, size=_peak_bytes() - peak_before)
    else:
        _, status = os.waitpid(pid, 0)
        if status != 0:
            _write_verdict(number, _TOO_COMPLEX, size=0)


def _find_problem(compiler: ConstraintCompiler, constraint: Constraint) -> str | None:
    """Return why the constraint cannot be used, or None if it can."""
    try:
        compiled = compiler.compile(constraint)
    except ConstraintError as error:
        return str(error)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return "is not well formed"
    # Beams and drafts roll the matcher back, which some of Lark's extensions do not allow. Trying
    # each one-byte token as the first makes it roll back now.
    guide = ConstraintMatcher(compiler, compiled, end_ids=[])
    for token in compiler.vocabulary.by_byte.values():
        guide.accepts([token])
    return None if guide.accepts([]) else guide.dead_end_reason([])


def _limit_resources() -> None:
    mapped_pages = int(Path("/proc/self/statm").read_text().split()[0])
    address_space = mapped_pages * resource.getpagesize() + MAX_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))


def _peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _write_verdict(number: int, problem: str | None, size: int) -> None:
    # One unbuffered write, so that the lines of different forks do not mix.
    os.write(sys.stdout.fileno(), json.dumps([number, problem, size]).encode() + b"\n")


if __name__ == "__main__":
    main()
