"""OpenTelemetry spans, made from a request's stats once it has ended. The SDK loads only if on."""

import os
import time
from collections.abc import Mapping
from typing import Any

from seqserve import __version__
from seqserve.contract.errors import StartError
from seqserve.request.context import RequestStats
from seqserve.request.errors import RequestError

_OUR_FAULTS = {kind.code for kind in RequestError.__subclasses__() if kind.http_status >= 500}


class Tracing:
    def __init__(self, exporters: list[str]) -> None:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        own = Resource.create({"service.name": "seqserve", "service.version": __version__})
        # It sends what is left when the process exits.
        provider = TracerProvider(resource=own.merge(OTELResourceDetector().detect()))
        for name in exporters:
            provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        self._tracer = provider.get_tracer("seqserve")

    def record(
        self,
        headers: Mapping[str, str],
        began: float,
        stats: RequestStats,
        facts: dict[str, Any],
        call: dict[str, Any],
    ) -> str:
        """Returns the trace's id. `call` has the attributes of its protocol's conventions."""
        from opentelemetry import propagate, trace

        shift = time.time_ns() - time.perf_counter_ns()

        def at(moment: float) -> int:
            return shift + int(moment * 1e9)

        root = self._tracer.start_span(
            _name(facts["route"], call),
            propagate.extract(headers),
            trace.SpanKind.SERVER,
            {f"seqserve.{name}": value for name, value in facts.items()} | call,
            start_time=at(began),
        )
        if root.is_recording():
            within = trace.set_span_in_context(root)
            for name, start, end in stats.periods:
                self._tracer.start_span(name, within, start_time=at(start)).end(at(end))
        if facts["code"] in _OUR_FAULTS:
            root.set_attribute("error.type", facts["code"])
            root.set_status(trace.StatusCode.ERROR, facts["code"])
        root.end()
        return trace.format_trace_id(root.get_span_context().trace_id)


def _name(route: str, call: dict[str, Any]) -> str:
    if method := call.get("http.request.method"):
        return f"{method} {call.get('http.route', '')}".rstrip()
    return route.removeprefix("/")


tracing: Tracing | None = None


def start() -> None:
    """If the standard variables name an exporter or an endpoint."""
    global tracing
    usual = "otlp" if _otlp("ENDPOINT") else "none"
    names = (os.environ.get("OTEL_TRACES_EXPORTER") or usual).lower().replace(",", " ").split()
    if "none" not in names and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true":
        tracing = Tracing(names)


def _otlp(name: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    return os.environ.get(f"{prefix}_TRACES_{name}") or os.environ.get(f"{prefix}_{name}")


def _exporter(name: str) -> Any:
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = _otlp("PROTOCOL") or "http/protobuf"
        name = f"otlp_proto_{protocol.removesuffix('/protobuf')}"
    for point in entry_points(group="opentelemetry_traces_exporter", name=name):
        return point.load()()
    raise StartError(f"OpenTelemetry has no exporter {name}. Check the OTEL_ variables")
