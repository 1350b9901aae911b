import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

TRACE = "0af7651916cd43dd8448eb211c80319c"
PROGRAM = f"""
from seatrial_common import tracing
provider = tracing.configure("quantizer")
with tracing.span("quantize", {{"Traceparent": "00-{TRACE}-b7ad6b7169203331-00"}}):
    pass
provider.shutdown()
"""


@pytest.fixture(params=["http/protobuf", "grpc"])
def collector(request):
    """Decodes with OpenTelemetry's own protocol classes. The Jaeger that the tests install is too old for OTLP."""
    received = []

    class Http(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                received.append(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    class Grpc(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, export, _context):
            received.append(export)
            return trace_service_pb2.ExportTraceServiceResponse()

    if request.param == "grpc":
        server = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Grpc(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
    else:
        server = HTTPServer(("127.0.0.1", 0), Http)
        port = server.server_port
        Thread(target=server.serve_forever, daemon=True).start()
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": request.param}
    yield env, received
    server.stop(0) if request.param == "grpc" else server.shutdown()


def test_spans_go_out_by_otlp_under_the_publishers_trace(collector):
    env, received = collector
    subprocess.run([sys.executable, "-c", PROGRAM], env={**os.environ, **env}, check=True)
    (resource,) = received[0].resource_spans
    (span,) = resource.scope_spans[0].spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("quantize", TRACE, "b7ad6b7169203331")
    assert {each.key: each.value.string_value for each in resource.resource.attributes}["service.name"] == "quantizer"
