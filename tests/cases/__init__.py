"""Gradients whose rightness is known, for the tests and the benchmarks."""
