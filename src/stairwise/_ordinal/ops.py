"""The array operations in which every formula is written, once, for NumPy, PyTorch and Keras."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

Array = Any
"""An array of whichever framework the `Ops` beside it belongs to."""


class Tabulated(Protocol):
    """A hashable object with one constant table for each number of levels."""

    def __hash__(self) -> int: ...

    def cached_table(self, num_levels: int) -> np.ndarray: ...


class Ops(ABC):
    """One framework's operations. Those that need an axis work along the last.

    Arithmetic, comparison and slicing are left to the arrays' own operators.
    """

    exp: Callable[[Array], Array]
    log: Callable[[Array], Array]
    log1p: Callable[[Array], Array]
    tanh: Callable[[Array], Array]
    erf: Callable[[Array], Array]
    softplus: Callable[[Array], Array]
    where: Callable[..., Array]

    @abstractmethod
    def maximum(self, x: Array, other: Array | float) -> Array: ...

    @abstractmethod
    def sum(self, x: Array, axis: int | tuple[int, ...] = -1) -> Array: ...

    @abstractmethod
    def cumsum(self, x: Array) -> Array: ...

    @abstractmethod
    def flip(self, x: Array) -> Array: ...

    @abstractmethod
    def argmax(self, x: Array) -> Array:
        """Ties go to the lower position."""

    @abstractmethod
    def log_softmax(self, x: Array) -> Array: ...

    @abstractmethod
    def matmul(self, x: Array, matrix: Array) -> Array: ...

    @abstractmethod
    def concat(self, parts: Sequence[Array]) -> Array: ...

    @abstractmethod
    def reshape(self, x: Array, axes: int, shape: tuple[int, ...]) -> Array:
        """Replace the last `axes` axes by `shape`."""

    @abstractmethod
    def take(self, table: Array, ranks: Array) -> Array:
        """The rows of `table` at `ranks`."""

    @abstractmethod
    def pick(self, x: Array, ranks: Array) -> Array:
        """One entry of each row: `x` is (..., K) and `ranks` is (...)."""

    @abstractmethod
    def arange(self, count: int, like: Array) -> Array:
        """0 to `count` - 1, with the type and device of `like`."""

    @abstractmethod
    def cast(self, x: Array, like: Array) -> Array:
        """`x` with the type and device of `like`."""

    @abstractmethod
    def widen(self, x: Array) -> Array:
        """`x` as float32 at least."""

    def constant(self, array: np.ndarray, like: Array) -> Array:
        """A NumPy array that never changes, with the type and device of `like`."""
        return self.cast(array, like)

    def table(self, owner: Tabulated, num_levels: int, like: Array) -> Array:
        """`owner.table(num_levels)` as a constant."""
        return self.cast(owner.cached_table(num_levels), like)

    def minimum(self, x: Array, other: Array | float) -> Array:
        return -self.maximum(-x, -other)

    def abs(self, x: Array) -> Array:
        return self.where(x < 0, -x, x)

    def argmin(self, x: Array) -> Array:
        """Ties go to the lower position."""
        return self.argmax(-x)

    def transpose(self, matrix: Array) -> Array:
        return matrix.T

    def count(self, mask: Array) -> Array:
        """How many entries are true, as integers."""
        return self.sum(mask)

    def softmax(self, x: Array) -> Array:
        return self.exp(self.log_softmax(x))

    def log_sigmoid(self, x: Array) -> Array:
        # Through softplus, since ONNX's log-sigmoid is minus infinity from -18 on.
        return -self.softplus(-x)

    def log1mexp(self, x: Array) -> Array:
        """log(1 - exp(x)) for negative `x`, exact near zero."""
        # Through tanh, since ONNX has no expm1.
        half = self.tanh(x * -0.5)
        return self.log(2 * half / (1 + half))

    def logaddexp(self, a: Array, b: Array) -> Array:
        # Not through maximum, whose gradient at a tie differs between frameworks.
        first = a > b
        high, low = self.where(first, a, b), self.where(first, b, a)
        return high + self.softplus(low - high)

    def logcumsumexp(self, x: Array) -> Array:
        return self._scan(self.logaddexp, x)

    def cummin(self, x: Array) -> Array:
        return self._scan(lambda a, b: self.where(a < b, a, b), x)

    def _scan(self, combine: Callable[[Array, Array], Array], x: Array) -> Array:
        """A running reduction in log2(width) steps, from operations that every framework has."""
        reach = 1
        while reach < x.shape[-1]:
            x = self.concat([x[..., :reach], combine(x[..., :-reach], x[..., reach:])])
            reach *= 2
        return x


class NumpyOps(Ops):
    exp = staticmethod(np.exp)
    log = staticmethod(np.log)
    log1p = staticmethod(np.log1p)
    tanh = staticmethod(np.tanh)
    where = staticmethod(np.where)

    def erf(self, x: Array) -> Array:
        from scipy.special import erf

        return erf(x)

    def softplus(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))

    def maximum(self, x: Array, other: Array | float) -> Array:
        return np.maximum(x, other)

    def sum(self, x: Array, axis: int | tuple[int, ...] = -1) -> Array:
        return x.sum(axis)

    def cumsum(self, x: Array) -> Array:
        return x.cumsum(-1)

    def flip(self, x: Array) -> Array:
        return x[..., ::-1]

    def argmax(self, x: Array) -> Array:
        return x.argmax(-1)

    def log_softmax(self, x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def matmul(self, x: Array, matrix: Array) -> Array:
        return x @ matrix

    def concat(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, -1)

    def reshape(self, x: Array, axes: int, shape: tuple[int, ...]) -> Array:
        return x.reshape(*x.shape[:-axes], *shape)

    def take(self, table: Array, ranks: Array) -> Array:
        return table[ranks]

    def pick(self, x: Array, ranks: Array) -> Array:
        return np.take_along_axis(x, ranks[..., None], -1)[..., 0]

    def arange(self, count: int, like: Array) -> Array:
        return np.arange(count, dtype=like.dtype)

    def cast(self, x: Array, like: Array) -> Array:
        return np.asarray(x, like.dtype)

    def widen(self, x: Array) -> Array:
        x = np.asarray(x)
        return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


NUMPY = NumpyOps()
