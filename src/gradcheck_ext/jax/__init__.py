"""JAX: replacements for the checkers in jax.test_util."""

from ._check_grads import check_grads, check_jvp, check_vjp

__all__ = ["check_grads", "check_jvp", "check_vjp"]
