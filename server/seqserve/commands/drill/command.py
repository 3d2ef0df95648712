"""Runs every scenario under load, and prints what callers saw."""

import sys
from typing import Any

from seqserve.commands.drill.scenarios import scenarios
from seqserve.commands.drill.target import private_server
from seqserve.commands.drill.traffic import CALLERS, Traffic
from seqserve.settings import load_settings

_ROW = "{:<9} {:<37} {:>5} {:>5} {:>8} {:>10}"


def drill(flags: dict[str, Any]) -> int:
    settings = load_settings(**flags)
    if settings.dtype == "auto":  # narrower floats change with the batch, fault or no fault
        flags = flags | {"dtype": "float32"}
    print(f"Starting a private server for {settings.model}.", file=sys.stderr)
    failed = 0
    with private_server(flags) as target:
        traffic = Traffic(target)
        print(f"{CALLERS} callers are sending requests.", file=sys.stderr)
        print(_ROW.format("stage", "fault", "sent", "lost", "changed", "recovery"), flush=True)
        for scenario in scenarios(target.status()):
            with traffic.running() as counts:
                behaved, seconds = scenario.run(target)
            figures = (counts.total(), counts["lost"], counts["changed"])
            recovery = f"{seconds:.2f} s" if behaved else "FAILED"
            print(_ROW.format(scenario.stage, scenario.name, *figures, recovery), flush=True)
            failed += not behaved or counts["same"] < counts.total()
    print(f"{failed} fault(s) were not survived." if failed else "Nothing was lost or changed.")
    return 1 if failed else 0
