"""Jaeger 1.x, on loopback, with a week of traces on disk."""

import os
import subprocess
from pathlib import Path

from seatrial_cli.stack.member import Member
from seatrial_common.process.ports import free_port

_UI = "query.http-server.host-port"
_GRPC = "collector.grpc-server.host-port"
_OTLP = "collector.otlp.http.host-port"
_ZIPKIN = "collector.zipkin.host-port"

# Each one that is not set opens a well-known port on every interface. Which of them exist depends on the version.
_LISTENERS = (
    _UI,
    _GRPC,
    _OTLP,
    _ZIPKIN,
    "admin.http.host-port",
    "collector.http-server.host-port",
    "collector.otlp.grpc.host-port",
    "http-server.host-port",
    "query.grpc-server.host-port",
)
# Nothing sends to these, and `free_port` checks only TCP, so the system chooses their ports.
_UDP_LISTENERS = (
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)
_STORAGE = {
    "badger.ephemeral": "false",
    "badger.directory-key": "keys",
    "badger.directory-value": "values",
    "badger.span-store-ttl": "168h",
}


class Jaeger(Member):
    def __init__(self, home: Path, program: Path, port: int | None = None) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        # Jaeger would otherwise trace its own queries, to a port that is not ours.
        env |= {"SPAN_STORAGE_TYPE": "badger", "JAEGER_DISABLED": "true", "OTEL_TRACES_SAMPLER": "always_off"}
        known = subprocess.run([program, "--help"], env=env, capture_output=True, text=True).stdout.split()
        self._addresses = {
            flag: f"127.0.0.1:{free_port(port if flag == _UI else None)}" for flag in _LISTENERS if f"--{flag}" in known
        }
        optional = {"reporter.grpc.host-port": self._addresses.get(_GRPC), "collector.otlp.enabled": "true"}
        optional.update(dict.fromkeys(_UDP_LISTENERS, "127.0.0.1:0"))
        flags = {
            **self._addresses,
            **_STORAGE,
            **{flag: value for flag, value in optional.items() if f"--{flag}" in known},
        }
        self.url = f"http://{self._addresses.get(_UI)}"
        command: list[str | Path] = [program, *(f"--{flag}={value}" for flag, value in flags.items())]
        super().__init__(home, "jaeger", command, env, f"{self.url}/api/services")

    def exporter_environment(self) -> dict[str, str]:
        """Return the variables that make a process send its spans to this Jaeger.

        They use OTLP. They use Zipkin if this Jaeger is too old for OTLP, or the user has an OTLP collector.
        """
        if _OTLP in self._addresses and not any(name.startswith("OTEL_EXPORTER_OTLP_") for name in os.environ):
            return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self._addresses[_OTLP]}"}
        return {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{self._addresses[_ZIPKIN]}/api/v2/spans"}
