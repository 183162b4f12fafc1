"""Benchmarks of quantize against other tools. Run with `make bench`."""
