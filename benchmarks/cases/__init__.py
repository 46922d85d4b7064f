"""Gradients whose rightness is known, for the benchmarks and the tests."""
