"""`make bench-quantize`."""
