"""Exports OpenTelemetry traces.

A request's spans are made after it has ended, from the times in its stats, so no other code knows
about tracing. The SDK is imported only if the standard OTEL_ variables turn tracing on.
"""

import os
import time
from collections.abc import Mapping
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.version import __version__
from seqserve.request.context import RequestStats
from seqserve.request.errors import RequestError

_SERVER_ERROR_CODES = {
    error_type.code for error_type in RequestError.__subclasses__() if error_type.http_status >= 500
}


class Tracing:
    """Turns ended requests into spans, and sends them to the exporters with these names."""

    def __init__(self, exporter_names: list[str]) -> None:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        defaults = Resource.create({"service.name": "seqserve", "service.version": __version__})
        # The provider sends any spans that are left when the process exits.
        provider = TracerProvider(resource=defaults.merge(OTELResourceDetector().detect()))
        for name in exporter_names:
            provider.add_span_processor(BatchSpanProcessor(_load_exporter(name)))
        self._tracer = provider.get_tracer("seqserve")

    def record(
        self,
        headers: Mapping[str, str],
        began: float,
        stats: RequestStats,
        facts: dict[str, Any],
        protocol_attributes: dict[str, Any],
    ) -> str:
        """Record a span for a request, with a child for each step, and return the trace's id.

        `headers` may name a parent span. `began` is a reading of `time.perf_counter`. `facts` are
        the fields of the request's log line, and become attributes that begin with "seqserve.".
        """
        from opentelemetry import propagate, trace

        epoch_offset_ns = time.time_ns() - time.perf_counter_ns()

        def epoch_ns(perf_counter: float) -> int:
            return epoch_offset_ns + int(perf_counter * 1e9)

        attributes = {f"seqserve.{name}": value for name, value in facts.items()}
        root = self._tracer.start_span(
            _span_name(facts["route"], protocol_attributes),
            context=propagate.extract(headers),
            kind=trace.SpanKind.SERVER,
            attributes=attributes | protocol_attributes,
            start_time=epoch_ns(began),
        )
        if root.is_recording():
            root_context = trace.set_span_in_context(root)
            for step, start, end in stats.periods:
                span = self._tracer.start_span(step, root_context, start_time=epoch_ns(start))
                span.end(epoch_ns(end))
        if facts["code"] in _SERVER_ERROR_CODES:
            root.set_attribute("error.type", facts["code"])
            root.set_status(trace.StatusCode.ERROR, facts["code"])
        root.end()
        return trace.format_trace_id(root.get_span_context().trace_id)


def _span_name(route: str, protocol_attributes: dict[str, Any]) -> str:
    if method := protocol_attributes.get("http.request.method"):
        return f"{method} {protocol_attributes.get('http.route', '')}".rstrip()
    return route.removeprefix("/")


tracing: Tracing | None = None  # None while tracing is off


def start() -> None:
    """Turn tracing on, if the OTEL_ variables name an exporter or an endpoint.

    Raises StartError if they name an exporter that is not installed.
    """
    global tracing
    default = "otlp" if _otlp_variable("ENDPOINT") else "none"
    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or default
    exporter_names = exporters.lower().replace(",", " ").split()
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not is_disabled and "none" not in exporter_names:
        tracing = Tracing(exporter_names)


def _otlp_variable(name: str) -> str | None:
    """Return an OTLP setting, from its variable for traces or else from the general one."""
    prefix = "OTEL_EXPORTER_OTLP"
    return os.environ.get(f"{prefix}_TRACES_{name}") or os.environ.get(f"{prefix}_{name}")


def _load_exporter(name: str) -> Any:
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = _otlp_variable("PROTOCOL") or "http/protobuf"
        name = f"otlp_proto_{protocol.removesuffix('/protobuf')}"
    for entry_point in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter_type = entry_point.load()
        return exporter_type()
    raise StartError(f"OpenTelemetry has no exporter {name}. Check the OTEL_ variables")
