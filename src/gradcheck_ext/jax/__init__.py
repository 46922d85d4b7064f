"""JAX: replacements for the checkers in jax.test_util."""
