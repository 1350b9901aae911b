import os
import subprocess
import sys

import pytest

from tests.support.otlp import Collector

TRACE = "0af7651916cd43dd8448eb211c80319c"
PROGRAM = f"""
from seatrial_common.telemetry import tracing
provider = tracing.configure("quantizer")
with tracing.span("quantize", {{"Traceparent": "00-{TRACE}-b7ad6b7169203331-00"}}):
    pass
provider.shutdown()
"""


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_spans_go_out_by_otlp_under_the_publishers_trace(protocol):
    with Collector(protocol) as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }
        subprocess.run([sys.executable, "-c", PROGRAM], env={**os.environ, **env}, check=True)
    (span,) = collector.received[0].scope_spans[0].spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("quantize", TRACE, "b7ad6b7169203331")
    assert collector.services == {"quantizer"}
