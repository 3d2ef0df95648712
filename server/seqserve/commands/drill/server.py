"""The drill's private server: `python -m seqserve.commands.drill.server FOLDER [settings]`."""

import os
from pathlib import Path

from seqserve.api.predictor import Predictor
from seqserve.api.server import Server
from seqserve.commands import cli
from seqserve.commands.drill.specs import with_faults
from seqserve.front.pools import Stages
from seqserve.settings import Settings, load_settings
from seqserve.workers import linux
from seqserve.workers.launcher import StageSpec


class _FaultyStages(Stages):
    def __init__(self, settings: Settings, folder: Path) -> None:
        super().__init__(settings)
        self._folder = folder

    async def specs(self) -> list[StageSpec]:
        return [with_faults(spec, self._folder) for spec in await super().specs()]


def _serve() -> None:
    linux.die_with(os.getppid())
    parser = cli.Parser()
    parser.add_argument("folder", type=Path)
    cli.add_settings(parser)
    args = parser.parse_args()
    settings = load_settings(**cli.settings_flags(args) | {"host": "127.0.0.1"})
    predictor = Predictor(settings)
    predictor.stages = _FaultyStages(settings, args.folder)
    Server(predictor).run()


if __name__ == "__main__":
    cli.run(_serve)
