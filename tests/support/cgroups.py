"""A cgroup file system made of plain files."""

from seqserve.workers.cgroup import Cgroup


def cgroup(root, files, membership="0::/pod"):
    """Write `files`, a text for each path, under `root`, and return a Cgroup that reads them."""
    for name, text in (files | {"membership": membership}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    return Cgroup(root, root / "membership")
