"""Array operations that let one formula run in NumPy, PyTorch and Keras."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

Array = Any
"""A NumPy array, a PyTorch tensor or a Keras tensor, matching the `Ops` passed with it."""


class Tabulated(Protocol):
    """A hashable object with one constant table for each number of levels."""

    def __hash__(self) -> int: ...

    def cached_table(self, num_levels: int) -> np.ndarray: ...


class Ops(ABC):
    """The array operations of one framework, which a `Method` receives as `ops`.

    Formulas written with these run unchanged in NumPy, PyTorch and Keras. Stairwise supplies the
    instance, so you need this class only for type annotations. Reductions and scans work along the
    last axis. For arithmetic, comparison and slicing, use the arrays' own operators.

    Attributes:
        exp, log, log1p, tanh, erf, softplus: Elementwise functions of one array.
        where: `where(condition, a, b)` selects elementwise, as in NumPy.

    Example:
        >>> import stairwise, torch
        >>> from stairwise.torch import OrdinalLoss
        >>> class Bounded(stairwise.Method):
        ...     name = "bounded"
        ...     def log_probabilities(self, ops: stairwise.Ops, outputs, num_levels):
        ...         return ops.log_softmax(5 * ops.tanh(outputs))
        >>> OrdinalLoss(2, Bounded()).probabilities(torch.zeros(1, 2))
        tensor([[0.5000, 0.5000]])
    """

    exp: Callable[[Array], Array]
    log: Callable[[Array], Array]
    log1p: Callable[[Array], Array]
    tanh: Callable[[Array], Array]
    erf: Callable[[Array], Array]
    softplus: Callable[[Array], Array]
    where: Callable[..., Array]

    @abstractmethod
    def maximum(self, x: Array, other: Array | float) -> Array:
        """Return the elementwise maximum of `x` and an array or a number."""

    @abstractmethod
    def flip(self, x: Array) -> Array:
        """Reverse the last axis."""

    @abstractmethod
    def log_softmax(self, x: Array) -> Array:
        """Return the logarithm of the softmax over the last axis."""

    @abstractmethod
    def matmul(self, x: Array, matrix: Array) -> Array:
        """Multiply `x` (..., A) by `matrix` (A, B), giving (..., B)."""

    @abstractmethod
    def concat(self, parts: Sequence[Array]) -> Array:
        """Concatenate arrays along the last axis."""

    @abstractmethod
    def take(self, table: Array, ranks: Array) -> Array:
        """Look up the rows of `table` (K, D) at `ranks` (...), giving (..., D)."""

    @abstractmethod
    def pick(self, x: Array, ranks: Array) -> Array:
        """Select the entry of each row of `x` (..., K) at `ranks` (...), giving (...)."""

    @abstractmethod
    def arange(self, count: int, like: Array) -> Array:
        """Return 0 to `count` - 1, with the dtype and device of `like`."""

    @abstractmethod
    def cast(self, x: Array, like: Array) -> Array:
        """Convert `x` to the dtype and device of `like`."""

    @abstractmethod
    def widen(self, x: Array) -> Array:
        """Promote `x` to float32, unless it is float64."""

    def sum(self, x: Array, axis: int | tuple[int, ...] = -1) -> Array:
        """Sum over `axis`, which is the last by default."""
        return x.sum(axis)

    def cumsum(self, x: Array) -> Array:
        """Return the cumulative sum along the last axis."""
        return x.cumsum(-1)

    def argmax(self, x: Array) -> Array:
        """Return the index of the largest entry of each row, the first in a tie."""
        return x.argmax(-1)

    def reshape(self, x: Array, axes: int, shape: tuple[int, ...]) -> Array:
        """Replace the last `axes` axes of `x` by `shape`."""
        return x.reshape(*x.shape[:-axes], *shape)

    def constant(self, array: np.ndarray, like: Array) -> Array:
        """Convert a fixed NumPy array to the dtype and device of `like`. It may be cached."""
        return self.cast(array, like)

    def table(self, owner: Tabulated, num_levels: int, like: Array) -> Array:
        """Return `owner.table(num_levels)` with the dtype and device of `like`."""
        return self.cast(owner.cached_table(num_levels), like)

    def minimum(self, x: Array, other: Array | float) -> Array:
        """Return the elementwise minimum of `x` and an array or a number."""
        return -self.maximum(-x, -other)

    def abs(self, x: Array) -> Array:
        """Return the elementwise absolute value."""
        return self.where(x < 0, -x, x)

    def argmin(self, x: Array) -> Array:
        """Return the index of the smallest entry of each row, the first in a tie."""
        return self.argmax(-x)

    def transpose(self, matrix: Array) -> Array:
        """Swap the two axes of a matrix."""
        return matrix.T

    def count(self, mask: Array) -> Array:
        """Count the true entries along the last axis, as integers."""
        return self.sum(mask)

    def softmax(self, x: Array) -> Array:
        """Return the softmax over the last axis."""
        return self.exp(self.log_softmax(x))

    def log_sigmoid(self, x: Array) -> Array:
        """Return log(sigmoid(x)) without underflow."""
        # ONNX's own log-sigmoid returns minus infinity below -18, so use softplus.
        return -self.softplus(-x)

    def log1mexp(self, x: Array) -> Array:
        """Return log(1 - exp(x)) for negative `x`, accurately near zero."""
        # ONNX has no expm1, so use tanh.
        half = self.tanh(x * -0.5)
        return self.log(2 * half / (1 + half))

    def logaddexp(self, a: Array, b: Array) -> Array:
        """Return log(exp(a) + exp(b)) without overflow."""
        # The gradient of maximum at a tie differs between frameworks, so use where.
        first = a > b
        high, low = self.where(first, a, b), self.where(first, b, a)
        return high + self.softplus(low - high)

    def logcumsumexp(self, x: Array) -> Array:
        """Return log(cumsum(exp(x))) along the last axis, without overflow."""
        return self._scan(self.logaddexp, x)

    def cummin(self, x: Array) -> Array:
        """Return the running minimum along the last axis."""
        return self._scan(lambda a, b: self.where(a < b, a, b), x)

    def _scan(self, combine: Callable[[Array, Array], Array], x: Array) -> Array:
        """Run a parallel prefix scan, using only operations that every framework has."""
        stride = 1
        while stride < x.shape[-1]:
            x = self.concat([x[..., :stride], combine(x[..., :-stride], x[..., stride:])])
            stride *= 2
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

    def flip(self, x: Array) -> Array:
        return x[..., ::-1]

    def log_softmax(self, x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def matmul(self, x: Array, matrix: Array) -> Array:
        return x @ matrix

    def concat(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, -1)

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
