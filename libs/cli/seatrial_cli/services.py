"""The services that make up the platform."""

PIPELINE = ("deployment-manager", "quantizer", "deployer", "stress-checker", "scorer", "profiler")
SERVICES = (*PIPELINE, "gateway", "recorder")


def package_of(service: str) -> str:
    return f"seatrial_{service.replace('-', '_')}"
