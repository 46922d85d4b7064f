"""Checks a jax.custom_vjp in bfloat16, and finds the rows that a wrong one does not accumulate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

import gradcheck_ext as gx

IDS = jnp.array([3, 17, 17, 250, 999, 3])
SHAPE = (1000, 32)


def make_lookup(accumulates: bool) -> Callable[[jax.Array], jax.Array]:
    @jax.custom_vjp
    def lookup(table: jax.Array) -> jax.Array:
        return table[IDS]

    def backward(_: None, upstream: jax.Array) -> tuple[jax.Array]:
        rows = jnp.zeros(SHAPE, upstream.dtype).at[IDS]
        return (rows.add(upstream) if accumulates else rows.set(upstream),)

    lookup.defvjp(lambda table: (table[IDS], None), backward)
    return lookup


def main() -> None:
    table = jax.random.normal(jax.random.key(0), SHAPE, jnp.bfloat16)
    print("With .add:", gx.check(make_lookup(accumulates=True), table), sep="\n")
    print("\nWith .set:", gx.check(make_lookup(accumulates=False), table, rows=IDS), sep="\n")


if __name__ == "__main__":
    main()
