"""A stand-in for a collector, since the Jaeger that the tests install is too old for OTLP."""

from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Collector:
    """Decodes with OpenTelemetry's own protocol classes."""

    def __init__(self, protocol="http/protobuf", host="127.0.0.1", port=0):
        self.received = received = []

        class Http(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.path == "/v1/traces":
                    received.extend(trace_service_pb2.ExportTraceServiceRequest.FromString(body).resource_spans)
                self.send_response(200)
                self.end_headers()

        class Grpc(trace_service_pb2_grpc.TraceServiceServicer):
            def Export(self, export, _context):
                received.extend(export.resource_spans)
                return trace_service_pb2.ExportTraceServiceResponse()

        if protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(1))
            trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Grpc(), server)
            self.port, self._stop = server.add_insecure_port(f"{host}:{port}"), lambda: server.stop(0)
            server.start()
        else:
            server = HTTPServer((host, port), Http)
            self.port, self._stop = server.server_port, server.shutdown
            Thread(target=server.serve_forever, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    @property
    def services(self):
        attributes = [each for spans in self.received for each in spans.resource.attributes]
        return {each.value.string_value for each in attributes if each.key == "service.name"}
