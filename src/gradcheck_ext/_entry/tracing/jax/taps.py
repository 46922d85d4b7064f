"""Looking at the values, tangents and cotangents of a traced computation without changing them."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ...._arrays.jax import weakly_typed


class Listener(Protocol):
    def is_differentiated(self, order: int) -> None:
        """While tracing."""

    def has_cotangent(self, cotangent: jax.Array) -> None:
        """While tracing too."""


def _identity(name: str) -> Primitive:
    primitive = Primitive(f"gradcheck_ext_{name}")
    primitive.def_impl(lambda x, **_: x)
    primitive.def_abstract_eval(lambda x, **_: x)
    mlir.register_lowering(primitive, lambda _, x, **__: [x])
    return primitive


_TAP, _SAMPLE = _identity("tap"), _identity("sample")


def tap(x: jax.Array, listener: Listener, order: int = 0) -> Any:
    return _TAP.bind(x, listener=listener, order=order)


def _jvp(primals: Any, tangents: Any, listener: Listener, order: int) -> tuple[Any, Any]:
    listener.is_differentiated(order + 1)
    return tap(primals[0], listener, order + 1), tap(tangents[0], listener, order)


def _transpose(cotangent: Any, _: object, listener: Listener, order: int) -> list[Any]:
    if not isinstance(cotangent, ad.Zero):
        listener.has_cotangent(cotangent)
    return [cotangent]


def _first_of_batch(args: Sequence[Any], axes: Sequence[int]) -> tuple[Any, None]:
    return _SAMPLE.bind(jax.lax.index_in_dim(args[0], 0, axes[0], keepdims=False)), None


ad.primitive_jvps[_TAP] = _jvp
ad.primitive_transposes[_TAP] = _transpose
batching.defvectorized(_TAP)
batching.primitive_batchers[_SAMPLE] = _first_of_batch


def observe(see: Callable[[list[Any]], None], arrays: Sequence[jax.Array]) -> None:
    """`see` gets their bytes whenever they are computed; of a batch, those of its first member.

    As bytes, since a callback's thread may not allow the 64-bit types that this one does.
    """
    bits = [_as_bytes(_SAMPLE.bind(jax.lax.stop_gradient(one))) for one in arrays]
    jax.debug.callback(lambda *values: see([np.asarray(one) for one in values]), *bits)


def is_key(array: Any) -> bool:
    return jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)


def _as_bytes(array: Any) -> Any:
    if is_key(array):
        return jax.random.key_data(array)
    if array.dtype.itemsize < 8:
        return array
    parts = jax.numpy.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
    return jax.lax.bitcast_convert_type(parts, np.uint32)


def from_bytes(values: Any, like: Any) -> Any:
    """What `observe` showed, as an array of the type `like`."""
    if is_key(like):
        return jax.random.wrap_key_data(values, impl=like.dtype._impl)
    array = jax.numpy.asarray(
        np.ascontiguousarray(values).reshape(-1).view(like.dtype).reshape(like.shape)
    )
    return weakly_typed(array) if like.weak_type else array
