"""What the OTEL_* variables ask for. This is read before FastAPI is imported, which fails on an unknown propagator."""

import os
from importlib.metadata import entry_points

from service.core.errors import either, show
from service.core.extras import require


def _for_traces(name: str) -> str:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}") or ""


_EXPORTER = (os.getenv("OTEL_TRACES_EXPORTER") or "otlp").strip().lower()
_IS_OFF = os.getenv("OTEL_SDK_DISABLED", "").lower() == "true" or _EXPORTER == "none"

ENABLED = bool(_for_traces("ENDPOINT")) and not _IS_OFF


def fault() -> str | None:
    """Why the variables cannot be obeyed, if they cannot.

    FastAPI reads them too, but only logs a warning and serves with no traces. We promise not to start.
    """
    if propagators := os.getenv("OTEL_PROPAGATORS"):
        known = [*sorted(entry_points(group="opentelemetry_propagator").names), "none"]
        for name in map(str.strip, propagators.split(",")):
            if name not in known:
                mend = f"Use {either(known)}, or install its package: b3 is in opentelemetry-propagator-b3."
                return f"OTEL_PROPAGATORS names {show(name)}, which is not installed. {mend}"
    if not _IS_OFF and _EXPORTER != "otlp":
        return f"OTEL_TRACES_EXPORTER is {show(_EXPORTER)}, but must be otlp or none."
    if not ENABLED:
        return None
    if (protocol := _for_traces("PROTOCOL")) not in ("", "http/protobuf"):
        return f"The OTLP protocol is {show(protocol)}, but must be http/protobuf. Collectors take that on port 4318."
    require("otel", "Tracing")
    return None
