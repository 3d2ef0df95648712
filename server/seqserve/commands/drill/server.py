"""The drill's private server: `python -m seqserve.commands.drill.server FOLDER [settings]`.

It is an ordinary server on loopback, except that its stages are wrapped so that a file in FOLDER,
or a special input, causes a fault. It ends with the process that started it.
"""

import os
from pathlib import Path

from seqserve.api.server import Server
from seqserve.commands import cli
from seqserve.commands.drill.target import PRESSURE_FILE
from seqserve.commands.parser import Parser
from seqserve.front.service import Service
from seqserve.settings import load_settings
from seqserve.workers import linux
from seqserve.workers.cgroup import Cgroup
from seqserve.workers.launcher import with_faults
from seqserve.workers.supervisor import Supervisor

OTHERS_SHARE = 0.89
SPARE_BYTES = 512 << 20


class _SqueezedCgroup(Cgroup):
    """The real cgroup, but while a file exists, one of twice the server's size that is full."""

    def __init__(self, pressure_file: Path, supervisor: Supervisor) -> None:
        self._pressure_file, self._supervisor = pressure_file, supervisor
        self._squeezed_limit = 0
        super().__init__()

    def refresh(self) -> None:
        super().refresh()
        if not self._pressure_file.exists():
            self._squeezed_limit = 0
            return
        if not self._squeezed_limit:
            templates = (pool.launcher.template for pool in self._supervisor.pools)
            pids = [os.getpid(), *(template.pid for template in templates if template)]
            self._squeezed_limit = (
                2 * sum(linux.memory(pid).anonymous for pid in pids) + SPARE_BYTES
            )
        self.memory_limit = self._squeezed_limit

    def memory_used(self) -> int:
        if not self._squeezed_limit:
            return super().memory_used()
        grown_bytes = sum(worker.grown_bytes() for worker in self._supervisor.workers)
        return int(OTHERS_SHARE * self._squeezed_limit) + grown_bytes


def _serve() -> None:
    linux.die_with(os.getppid())
    parser = Parser()
    parser.add_argument("folder", type=Path)
    cli.add_settings(parser)
    args = parser.parse_args()
    # An answer from the cache would meet no fault.
    settings = load_settings(**cli.settings_flags(args) | {"host": "127.0.0.1", "answer_cache": 0})
    service = Service(settings)
    service.models.pools.wrap_stage = lambda spec: with_faults(spec, args.folder)
    supervisor = service.models.pools.supervisor
    supervisor.cgroup = _SqueezedCgroup(args.folder / PRESSURE_FILE, supervisor)
    Server(service).run()


if __name__ == "__main__":
    cli.run(_serve)
