"""Benchmarks, each beside its peer or baseline."""
