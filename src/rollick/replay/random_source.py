"""Random numbers behind one interface: a NumPy generator on the host, a JAX key on a device."""

from typing import Protocol

import jax
import numpy as np

from rollick.types import Array

Shape = tuple[int, ...]


class RandomSource(Protocol):
    """A stream of random numbers. Each draw advances it."""

    def draw_normal(self, shape: Shape) -> Array:
        """Return float32 samples of the standard normal distribution."""

    def draw_gumbel(self, shape: Shape) -> Array:
        """Return samples of the standard Gumbel distribution."""

    def draw_uniform(self, shape: Shape) -> Array:
        """Return uniform samples of [0, 1)."""

    def draw_integers(self, low: Array, high: Array, shape: Shape) -> Array:
        """Return uniform integers in [low, high). Both bounds broadcast to `shape`."""

    def draw_permutation(self, values: Array) -> Array:
        """Return `values` shuffled along the first axis."""

    def derive_stream(self, index: Array) -> "RandomSource":
        """Return the source for iteration `index` of a loop, whose body may be traced."""


class NumpyRandomSource:
    """A `RandomSource` that needs no compilation."""

    def __init__(self, generator: np.random.Generator):
        self._generator = generator

    def draw_normal(self, shape: Shape) -> Array:
        return self._generator.standard_normal(shape, np.float32)

    def draw_gumbel(self, shape: Shape) -> Array:
        return self._generator.gumbel(size=shape)

    def draw_uniform(self, shape: Shape) -> Array:
        return self._generator.random(shape)

    def draw_integers(self, low: Array, high: Array, shape: Shape) -> Array:
        return self._generator.integers(low, high, shape)

    def draw_permutation(self, values: Array) -> Array:
        return self._generator.permutation(values)

    def derive_stream(self, index: Array) -> "NumpyRandomSource":
        return self  # a Python loop runs in order, so its iterations can share one generator


class JaxRandomSource:
    """A `RandomSource` that can be traced. Draw from it only in the trace that created it."""

    def __init__(self, key: jax.Array):
        self._key = key

    def draw_normal(self, shape: Shape) -> Array:
        return jax.random.normal(self._split_key(), shape, np.float32)

    def draw_gumbel(self, shape: Shape) -> Array:
        return jax.random.gumbel(self._split_key(), shape)

    def draw_uniform(self, shape: Shape) -> Array:
        return jax.random.uniform(self._split_key(), shape)

    def draw_integers(self, low: Array, high: Array, shape: Shape) -> Array:
        return jax.random.randint(self._split_key(), shape, low, high)

    def draw_permutation(self, values: Array) -> Array:
        return jax.random.permutation(self._split_key(), values)

    def derive_stream(self, index: Array) -> "JaxRandomSource":
        # Keys 0 and 1 of a split equal fold_in(key, 0) and fold_in(key, 1). Starting from 2 keeps
        # the derived streams independent of this source's own draws.
        return JaxRandomSource(jax.random.fold_in(jax.random.fold_in(self._key, 2), index))

    def _split_key(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key


def create_key(seed: int) -> jax.Array:
    """Return a JAX key that uses all 64 bits of `seed`; `jax.random.key` keeps only 32."""
    words: Array = np.array(divmod(seed, 2**32), np.uint32)
    return jax.random.wrap_key_data(words, impl="threefry2x32")
