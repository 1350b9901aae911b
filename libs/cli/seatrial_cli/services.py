"""The services that make up the platform."""

SERVICES = ("deployment-manager", "quantizer", "deployer", "stress-checker", "scorer", "profiler")


def package_of(service: str) -> str:
    return f"seatrial_{service.replace('-', '_')}"
