"""Runs every scenario under load, and prints what callers saw."""

import sys
from typing import Any

from seqserve.commands.drill.scenarios import Scenario, scenarios
from seqserve.commands.drill.target import PrivateServer, private_server
from seqserve.commands.drill.traffic import CALLERS, Traffic
from seqserve.settings import load_settings

_ROW = "{:<9} {:<37} {:>5} {:>5} {:>8} {:>10}"


def drill(flags: dict[str, Any]) -> int:
    """Run the drill on a server with these settings. Return 1 unless it survived every fault."""
    settings = load_settings(**flags)
    if settings.dtype == "auto":  # in narrower floats an answer changes with its batch anyway
        flags = flags | {"dtype": "float32"}
    print(f"Starting a private server for {settings.model}.", file=sys.stderr)
    failures = 0
    with private_server(flags) as target:
        traffic = Traffic(target)
        print(f"{CALLERS} callers are sending requests.", file=sys.stderr)
        print(_ROW.format("stage", "fault", "sent", "lost", "changed", "recovery"), flush=True)
        for scenario in scenarios(target):
            if not _run_and_report(scenario, target, traffic):
                failures += 1
    if failures:
        print(f"{failures} fault(s) were not survived.")
        return 1
    print("Nothing was lost or changed.")
    return 0


def _run_and_report(scenario: Scenario, target: PrivateServer, traffic: Traffic) -> bool:
    """Print the scenario's row. Return whether the server recovered with every answer the same."""
    with traffic.running() as outcomes:
        recovered, seconds = scenario.run(target)
    sent, lost, changed = outcomes.total(), outcomes["lost"], outcomes["changed"]
    recovery = f"{seconds:.2f} s" if recovered else "FAILED"
    print(_ROW.format(scenario.stage, scenario.name, sent, lost, changed, recovery), flush=True)
    return recovered and outcomes["same"] == sent
