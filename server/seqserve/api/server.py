"""Runs the Service behind its REST and gRPC listeners, as a KServe ModelServer.

The listeners open before the models load, and stay open while the service drains, so that probes
and late callers get a 503. SIGTERM and SIGINT begin the drain, and SIGHUP reloads the models.
"""

import asyncio
import json
import logging
import os
import signal
import socket

import grpc
import uvloop
from kserve import ModelServer

from seqserve.api.connection_limits import ConnectionLimit, fit_connections, free_idle_connections
from seqserve.api.http.buffers import BufferBudget
from seqserve.api.http.listener import SHUTDOWN_GRACE_SECONDS, RestServer
from seqserve.api.http.route import EXAMPLE_TEXT
from seqserve.api.kserve.dataplane import RepositoryExtension, SeqserveDataPlane
from seqserve.api.kserve.grpc_server import GrpcGuard, create_grpc_server
from seqserve.api.kserve.predictor import create_hooks
from seqserve.api.telemetry.setup import telemetry
from seqserve.api.tls import Certificate
from seqserve.concurrency import start_all_threads
from seqserve.contract.errors import StartError
from seqserve.contract.parameters import Decoding
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.service import Service
from seqserve.request.replies import Status

log = logging.getLogger(__name__)

LISTEN_BACKLOG = 2048
MAX_DECODING_CHARS = 300  # of the line about decoding in the "Ready" message
_ALWAYS_SHOWN_DEFAULTS = ("max_new_tokens", "num_beams", "do_sample")
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "127.0.0.1"}


class Server(ModelServer):  # type: ignore[misc]
    """The server of `seqserve serve`. It has KServe's data plane, but listeners of its own."""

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
        self._certificate = None
        if settings.tls_certificate and settings.tls_key:
            self._certificate = Certificate(settings.tls_certificate, settings.tls_key)
        self.hooks = create_hooks(service)
        self.dataplane = SeqserveDataPlane(self.registered_models, self.hooks)
        self.model_repository_extension = RepositoryExtension(service)

    def run(self) -> None:
        """Serve until a signal, and then drain. Raises StartError if it cannot serve."""
        with telemetry(self.service.settings):
            self.hooks.predictor.start()
            uvloop.run(self._serve())

    async def _serve(self) -> None:
        settings = self.service.settings
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._begin_drain)
        loop.add_signal_handler(signal.SIGINT, self._begin_drain)
        loop.add_signal_handler(signal.SIGHUP, self.service.reload)

        start_all_threads()
        limit = fit_connections(settings, ports=2 if self.enable_grpc else 1)
        listener = listen(settings.host, self.http_port, "http_port")
        self.http_port = listener.getsockname()[1]  # the system picks one if the setting is 0
        budget = BufferBudget(settings.buffered_bytes)  # REST and gRPC share it
        guard = GrpcGuard(self.service, budget)
        grpc_server = await self._start_grpc(guard, limit) if self.enable_grpc else None
        certificate = self._certificate
        rest_server = RestServer(self.hooks, budget, limit, certificate)
        serving_rest = asyncio.create_task(rest_server.serve(listener))
        background = [asyncio.create_task(self._announce())]
        if grpc_server:
            freeing = free_idle_connections(self.grpc_port, limit.count, guard.busy_peers)
            background.append(asyncio.create_task(freeing))
        if certificate:
            background.append(asyncio.create_task(certificate.follow_renewals()))
        try:
            await self.service.run()
        finally:
            for task in background:
                task.cancel()
            rest_server.stop()
            if grpc_server:
                await grpc_server.stop(SHUTDOWN_GRACE_SECONDS)
            await serving_rest
            self.hooks.predictor.stop()  # where a subclass closes what it has opened

    async def _start_grpc(self, guard: GrpcGuard, limit: ConnectionLimit) -> grpc.aio.Server:
        host = self.service.settings.host
        # Try the port first, because gRPC's own error for a port in use is unreadable.
        listen(host, self.grpc_port, "grpc_port").close()
        repository = self.model_repository_extension
        server = create_grpc_server(
            self.dataplane, repository, self.service.settings, guard, limit.count
        )
        address = format_address(host, self.grpc_port)
        if self._certificate:
            self.grpc_port = server.add_secure_port(address, self._certificate.grpc_credentials())
        else:
            self.grpc_port = server.add_insecure_port(address)
        await server.start()
        return server

    def _begin_drain(self) -> None:
        log.info("Stopping, once the requests in hand are answered.")
        self.service.stop()

    async def _announce(self) -> None:
        """Log the addresses now, and a summary with an example request once the models load."""
        settings = self.service.settings
        listeners = f"REST on {format_address(settings.host, self.http_port)}"
        if self.enable_grpc:
            listeners += f" and gRPC on {format_address(settings.host, self.grpc_port)}"
        log.info("Listening %sfor %s.", "with TLS " if self._certificate else "", listeners)
        log.info("Loading %s.", "the models" if settings.models else settings.source)
        await self.service.loaded.wait()
        log.info("Ready.\n%s\n%s", self._summary_table(), self._how_to_call())

    def _summary_table(self) -> str:
        service = self.service
        entries = service.models.entries.values()
        rows = {}
        if not service.settings.models:
            rows = _describe_model(service.model, service.status())
        if service.settings.models or len(entries) > 1:
            rows["names"] = ", ".join(f"{entry.name} ({entry.state})" for entry in entries)
        if predictor_class := service.settings.predictor_class:
            rows["hooks"] = predictor_class
        return "".join(f"  {label:<11}{text}\n" for label, text in rows.items())

    def _how_to_call(self) -> str:
        settings = self.service.settings
        entries = list(self.service.models.entries.values())
        name = next((entry for entry in entries if entry.is_ready), entries[0]).name
        host = _LOOPBACK_FOR_WILDCARD.get(settings.host, settings.host)
        scheme = "https" if self._certificate else "http"
        base_url = f"{scheme}://{format_address(host, self.http_port)}"
        example = json.dumps({"instances": [EXAMPLE_TEXT]})
        text = f"curl {base_url}/v1/models/{name}:predict -d '{example}'\n"
        if settings.playground:
            text += f"\nTry it in a browser: {base_url}/playground\n"
        return text


def _describe_model(model: LoadedModel, status: Status) -> dict[str, str]:
    """Return the rows of the "Ready" message of a server that has one model."""
    settings, stages, limits = model.settings, model.stages, status["limits"]
    source = f"{settings.generator or settings.model}"
    if status["engine"]:
        source += f" ({status['engine']} engine)"

    built_in = settings.built_in_annotator
    tagger = settings.annotator_model if built_in not in (None, "catalog") else None
    catalogs = ", ".join(settings.catalogs) if built_in else None
    annotators = ",".join(settings.annotators) or "none"

    limits_text = f"{limits['max_instances']} instances a request"
    if settings.generates:
        tokens = f"{limits['max_input_tokens']} tokens in, {limits['max_output_tokens']} out"
        limits_text = f"{tokens}, {limits_text}"

    return {
        "model": source,
        "revision": model.revision,
        "decoding": _describe_decoding(status),
        "kernels": status["kernels"] or "torch",
        "annotator": " ".join(part for part in (annotators, tagger, catalogs) if part),
        "devices": f"{', '.join(stages.devices)}, with {stages.threads} thread(s) a worker",
        "limits": limits_text,
    }


def _describe_decoding(status: Status) -> str:
    """Return the dtype, the main decoding defaults, and any others that this model changes."""
    if not status["dtype"]:
        return "none"
    standard = vars(Decoding())
    defaults = ", ".join(
        f"{name} {value}"
        for name, value in status["defaults"].items()
        if name in _ALWAYS_SHOWN_DEFAULTS or value != standard[name]
    )
    return f"{status['dtype']}; {defaults[:MAX_DECODING_CHARS]}"


def listen(host: str, port: int, port_setting: str) -> socket.socket:
    """Return a listening socket. Raises StartError, which names `port_setting` as the remedy."""
    if host == "::" and not socket.has_dualstack_ipv6():  # the kernel has no IPv6
        host = "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=LISTEN_BACKLOG, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        # A failure to resolve the host has a negative errno.
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise StartError(
            f"Cannot listen on {format_address(host, port)}: {reason}. Set host or {port_setting}"
        ) from None


def format_address(host: str, port: int) -> str:
    """Return "host:port", with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
