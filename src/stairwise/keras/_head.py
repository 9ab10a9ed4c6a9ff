"""The ordinal head as a Keras layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from stairwise._ordinal.methods import Method
from stairwise._ordinal.methods.readout import Decoding
from stairwise._ordinal.ops import Array
from stairwise.keras._ops import KERAS
from stairwise.keras._ordinal import Ordinal, serializable


@serializable
class OrdinalHead(Ordinal, Decoding[Array], keras.layers.Layer):
    """The last layer of an ordinal network: features (N, D) to outputs (N, width).

    Its weights are those of the `Dense` layer `linear` and the method's own parameters, such as
    CORAL's `biases`.

    Args:
        num_levels: The number of levels K, or a list with one for each target.
        method: A `Method`, or a name with optional settings, such as `"gaussian:variance=2"`.
        **keywords: The method's settings, and Keras's own arguments, such as `name`.

    Example:
        >>> import numpy as np
        >>> head = OrdinalHead(5, "coral")
        >>> model = keras.Sequential([keras.Input((16,)), head])
        >>> outputs = model(np.zeros((2, 16)))
        >>> tuple(outputs.shape), tuple(head.probabilities(outputs).shape)
        ((2, 4), (2, 5))
        >>> keras.ops.convert_to_numpy(head.predict(outputs)).tolist()
        [2, 2]
    """

    def __init__(
        self, num_levels: int | Sequence[int], method: str | Method = "condor", **keywords: Any
    ) -> None:
        super().__init__(num_levels, method, **keywords)
        self.supports_masking = True
        self.linear = keras.layers.Dense(
            self._layout.linear_width,
            use_bias=self._layout.method.linear_bias,
            dtype=self.dtype_policy,
            trainable=self.trainable,
            name="linear",
        )
        self._parameter_names = tuple(self._layout.parameters())

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        """Create the weights for inputs of this shape. Keras calls this on first use."""
        self.linear.build(input_shape)
        for name, values in self._layout.parameters().items():
            weight = self.add_weight(
                name=name,
                shape=values.shape,
                initializer=keras.initializers.Constant(values),
                # Thresholds that lie close together would merge in half precision.
                autocast=False,
            )
            setattr(self, name, weight)

    def call(self, features: Array) -> Array:
        """Compute the outputs.

        Args:
            features: The features, (N, D).

        Returns:
            The outputs of all targets side by side, (N, width).
        """
        parameters = {name: getattr(self, name) for name in self._parameter_names}
        return self._layout.outputs(KERAS, KERAS.widen(self.linear(features)), parameters)
