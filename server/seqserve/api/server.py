"""KServe's ModelServer for the Service: listeners, signals and the order of shutdown."""

import asyncio
import contextlib
import json
import logging
import os
import resource
import signal
import socket

import uvloop
from kserve import ModelServer

from seqserve.api.http.buffers import Buffers
from seqserve.api.http.listener import LAST_REPLIES_SECONDS, RestServer
from seqserve.api.http.route import EXAMPLE_TEXT
from seqserve.api.kserve.dataplane import Repository, SeqserveDataPlane
from seqserve.api.kserve.grpc_server import grpc_server
from seqserve.api.telemetry import json_log, traces
from seqserve.contract.errors import StartError
from seqserve.contract.parameters import Decoding
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.service import Service
from seqserve.request.replies import Status

log = logging.getLogger(__name__)

EXAMPLE = {"instances": [EXAMPLE_TEXT]}


def listen(host: str, port: int, setting: str) -> socket.socket:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # so that max_connections is what limits them
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise StartError(
            f"Cannot listen on {address(host, port)}: {reason}. Set host or {setting}"
        ) from None


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Server(ModelServer):  # type: ignore[misc]
    http_port: int
    grpc_port: int

    def __init__(self, service: Service) -> None:
        settings = service.settings
        super().__init__(
            http_port=settings.http_port,
            grpc_port=settings.grpc_port,
            enable_grpc=settings.enable_grpc,
            enable_latency_logging=False,
        )
        self.service = service
        self.dataplane = SeqserveDataPlane(self.registered_models, service)
        self.model_repository_extension = Repository(service)

    def run(self) -> None:
        """Serve until a signal, then drain. Raises StartError if it cannot serve."""
        if self.service.settings.log_format == "json":
            json_log.start()
        traces.start()
        uvloop.run(self._serve())

    async def _serve(self) -> None:
        settings = self.service.settings
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._drain)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.service.reload)
        planes = (self.dataplane, self.model_repository_extension)
        listener = listen(settings.host, self.http_port, "http_port")
        self.http_port = listener.getsockname()[1]
        buffers = Buffers(settings.buffered_bytes)
        grpc = None
        if self.enable_grpc:
            listen(settings.host, self.grpc_port, "grpc_port").close()  # gRPC's error is unreadable
            grpc = grpc_server(*planes, self.service, buffers)
            self.grpc_port = grpc.add_insecure_port(address(settings.host, self.grpc_port))
            await grpc.start()
        rest = RestServer(self.service, buffers)
        serving = asyncio.create_task(rest.serve(listener))
        announcing = asyncio.create_task(self._announce())
        try:
            # The listeners stay open through the drain, so that probes and latecomers get a 503.
            await self.service.run()
        finally:
            announcing.cancel()
            rest.stop()
            if grpc:
                await grpc.stop(LAST_REPLIES_SECONDS)
            await serving

    def _drain(self) -> None:
        log.info("Stopping, once the requests in hand are answered.")
        self.service.stop()

    async def _announce(self) -> None:
        settings = self.service.settings
        grpc = f" and gRPC on {address(settings.host, self.grpc_port)}" if self.enable_grpc else ""
        log.info("Listening for REST on %s%s.", address(settings.host, self.http_port), grpc)
        log.info("Loading %s.", "the models" if settings.models else settings.source)
        await self.service.loaded.wait()
        entries = list(self.service.models.entries.values())
        first = next((entry for entry in entries if entry.is_ready), entries[0])
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        root = f"http://{address(host, self.http_port)}"
        url = f"{root}/v1/models/{first.name}:predict"
        page = f"\nTry it in a browser: {root}/playground\n" * settings.playground
        rows = {} if settings.models else _describe(self.service.model, self.service.status())
        if len(entries) > 1 or settings.models:
            rows["names"] = ", ".join(f"{entry.name} ({entry.state})" for entry in entries)
        table = "".join(f"  {name:<11}{text}\n" for name, text in rows.items())
        log.info("Ready.\n%s\ncurl %s -d '%s'\n%s", table, url, json.dumps(EXAMPLE), page)


def _describe(model: LoadedModel, status: Status) -> dict[str, str]:
    settings, stages, limits = model.settings, model.stages, status["limits"]
    tagger = settings.annotator_model if settings.annotator not in ("none", "catalog") else None
    catalog = ", ".join(settings.catalogs) if settings.annotator != "none" else None
    shown, usual = ("max_new_tokens", "num_beams", "do_sample"), vars(Decoding())
    decoding = ", ".join(
        f"{n} {v}" for n, v in status["defaults"].items() if n in shown or v != usual[n]
    )[:300]
    engine = f" ({status['engine']} engine)" if status["engine"] else ""
    tokens = f"{limits['max_input_tokens']} tokens in, {limits['max_output_tokens']} out, "
    return {
        "model": f"{settings.generator or settings.model}{engine}",
        "decoding": f"{status['dtype']}; {decoding}" if status["dtype"] else "none",
        "kernels": status["kernels"] or "torch",
        "annotator": " ".join(filter(None, (settings.annotator, tagger, catalog))),
        "devices": f"{', '.join(stages.devices)}, with {stages.threads} thread(s) a worker",
        "limits": f"{tokens * settings.generates}{limits['max_instances']} instances a request",
    }
