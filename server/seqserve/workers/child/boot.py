"""The script that every child process starts as: `python boot.py SUPERVISOR_PID`.

It loads seqserve by path, so a child can run under an interpreter that does not have it installed
without seeing the other packages of the one that does.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("seqserve", here.parents[1] / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["seqserve"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["seqserve"])

    from seqserve.workers.child.life import main

    main(supervisor=int(sys.argv[1]))
