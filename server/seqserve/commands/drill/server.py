"""The drill's private server: `python -m seqserve.commands.drill.server FOLDER [settings]`.

It is an ordinary server on loopback, except that its stages are wrapped so that a file in FOLDER,
or a special input, causes a fault. It ends with the process that started it.
"""

import os
from pathlib import Path

from seqserve.api.server import Server
from seqserve.commands import cli
from seqserve.commands.parser import Parser
from seqserve.front.service import Service
from seqserve.settings import load_settings
from seqserve.workers import linux
from seqserve.workers.launcher import with_faults


def _serve() -> None:
    linux.die_with(os.getppid())
    parser = Parser()
    parser.add_argument("folder", type=Path)
    cli.add_settings(parser)
    args = parser.parse_args()
    settings = load_settings(**cli.settings_flags(args) | {"host": "127.0.0.1"})
    service = Service(settings)
    service.models.pools.wrap_stage = lambda spec: with_faults(spec, args.folder)
    Server(service).run()


if __name__ == "__main__":
    cli.run(_serve)
