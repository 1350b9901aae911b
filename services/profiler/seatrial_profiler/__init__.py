"""Measures a model's latency and throughput on a predictor that serves nothing else."""
