"""KServe's ModelServer for one Predictor: listeners, signals and the order of shutdown."""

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

from seqserve.api import json_log, traces
from seqserve.api.buffers import Buffers
from seqserve.api.dataplane import ClosedRepository, SeqserveDataPlane
from seqserve.api.grpc_server import grpc_server
from seqserve.api.predictor import Predictor
from seqserve.api.rest import LAST_REPLIES_SECONDS, RestServer
from seqserve.api.route import EXAMPLE_TEXT
from seqserve.contract.parameters import Decoding
from seqserve.contract.start_error import StartError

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

    def __init__(self, predictor: Predictor) -> None:
        settings = predictor.settings
        super().__init__(
            http_port=settings.http_port,
            grpc_port=settings.grpc_port,
            enable_grpc=settings.enable_grpc,
            enable_latency_logging=False,
        )
        self.predictor = predictor
        self.dataplane = SeqserveDataPlane(self.registered_models, predictor)
        self.model_repository_extension = ClosedRepository()
        self.register_model(predictor)

    def run(self) -> None:
        """Serve until a signal, then drain. Raises StartError if it cannot serve."""
        if self.predictor.settings.log_format == "json":
            json_log.start()
        traces.start()
        uvloop.run(self._serve())

    async def _serve(self) -> None:
        settings = self.predictor.settings
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._drain)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.predictor.service.reload)
        planes = (self.dataplane, self.model_repository_extension)
        listener = listen(settings.host, self.http_port, "http_port")
        self.http_port = listener.getsockname()[1]
        buffers = Buffers(self.predictor.service.model.limits()["max_buffered_bytes"])
        grpc = None
        if self.enable_grpc:
            listen(settings.host, self.grpc_port, "grpc_port").close()  # gRPC's error is unreadable
            grpc = grpc_server(*planes, self.predictor, buffers)
            self.grpc_port = grpc.add_insecure_port(address(settings.host, self.grpc_port))
            await grpc.start()
        rest = RestServer(self.predictor, buffers)
        serving = asyncio.create_task(rest.serve(listener))
        announcing = asyncio.create_task(self._announce())
        try:
            # The listeners stay open through the drain, so that probes and latecomers get a 503.
            await self.predictor.start_engine()
        finally:
            announcing.cancel()
            rest.stop()
            if grpc:
                await grpc.stop(LAST_REPLIES_SECONDS)
            await serving

    def _drain(self) -> None:
        log.info("Stopping, once the requests in hand are answered.")
        self.predictor.stop()

    async def _announce(self) -> None:
        settings, stages = self.predictor.settings, self.predictor.stages
        grpc = f" and gRPC on {address(settings.host, self.grpc_port)}" if self.enable_grpc else ""
        log.info("Listening for REST on %s%s.", address(settings.host, self.http_port), grpc)
        log.info("Loading %s.", settings.source)
        await self.predictor.loaded.wait()
        status = self.predictor.status()
        limits = status["limits"]
        model = settings.annotator_model if settings.annotator not in ("none", "catalog") else None
        catalog = settings.catalog if settings.annotator != "none" else None
        annotator = " ".join(filter(None, (settings.annotator, model, catalog)))
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        root = f"http://{address(host, self.http_port)}"
        url = f"{root}/v1/models/{settings.model_name}:predict"
        page = f"\nTry it in a browser: {root}/playground\n" * settings.playground
        shown = ("max_new_tokens", "num_beams", "do_sample")
        usual = vars(Decoding())
        decoding = ", ".join(
            f"{n} {v}" for n, v in status["defaults"].items() if n in shown or v != usual[n]
        )[:300]
        dtype = status["dtype"]
        engine = f" ({status['engine']} engine)" if status["engine"] else ""
        tokens = f"{limits['max_input_tokens']} tokens in, {limits['max_output_tokens']} out, "
        log.info(
            "Ready.\n"
            f"  model      {settings.generator or settings.model}{engine}\n"
            f"  decoding   {f'{dtype}; {decoding}' if dtype else 'none'}\n"
            f"  kernels    {status['kernels'] or 'torch'}\n"
            f"  annotator  {annotator}\n"
            f"  devices    {', '.join(stages.devices)}, with {stages.threads} thread(s) a worker\n"
            f"  limits     {tokens * settings.generates}"
            f"{limits['max_instances']} instances a request\n\n"
            f"curl {url} -d '{json.dumps(EXAMPLE)}'\n{page}"
        )
