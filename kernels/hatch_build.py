"""Builds the kernels with the package. Without a compiler, the package is built without them."""

import runpy
import subprocess
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version, build_data):
        script = runpy.run_path(str(Path(self.root, "kernels/build.py")))
        is_editable = version == "editable"
        target = script["IN_PLACE"] if is_editable else Path(self.root, "build", script["MODULE"])
        if is_editable and script["is_current"](target):
            return
        target.unlink(missing_ok=True)
        try:
            # Not strict: a newer compiler's warning should not cost a user the kernels.
            script["build"](target)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The CPU kernels were not built, so torch will run: {error}")
            return
        if not is_editable:
            build_data["force_include"][str(target)] = script["MODULE"]
            build_data.update(pure_python=False, infer_tag=True)
