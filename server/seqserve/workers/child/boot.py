"""The script that every child process starts as: `python boot.py SUPERVISOR_PID`.

It imports seqserve by its path, and adds nothing to sys.path. A child can thus run under another
interpreter, which lacks seqserve, and still see none of the packages that are installed beside it.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts a script's folder on the path, where its modules could shadow others.
    script_folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != script_folder]

    package_init = script_folder.parents[1] / "__init__.py"
    spec = importlib.util.spec_from_file_location("seqserve", package_init)
    assert spec is not None
    assert spec.loader is not None
    sys.modules["seqserve"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["seqserve"])

    from seqserve.workers.child.life import main

    main(supervisor_pid=int(sys.argv[1]))
