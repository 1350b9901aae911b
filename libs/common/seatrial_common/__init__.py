"""What every service shares: the contract, the bus, the worker harness, the store and telemetry."""
