"""Runs one step of training: `python -m seqserve.stages.train vocabulary|train WORK_FOLDER`."""

import sys
from pathlib import Path

from seqserve.contract import wire
from seqserve.contract.errors import StartError
from seqserve.contract.training import WorkFolder


def main() -> None:
    """Run the step. Each imports only what it needs, since the first seldom needs torch."""
    step, work = sys.argv[1], WorkFolder(Path(sys.argv[2]))
    try:
        if step == "vocabulary":
            from seqserve.stages.train.vocabulary import extend_vocabulary

            extend_vocabulary(wire.decode(work.job.read_bytes()), work)
        else:
            from seqserve.stages.train.loop import train

            train(work)
    except (StartError, OSError) as error:
        sys.exit(f"seqserve: {error}")


if __name__ == "__main__":
    main()
