"""Measures latency and throughput on a service of its own."""
