"""The benchmarks of the gateway and the ratings."""
