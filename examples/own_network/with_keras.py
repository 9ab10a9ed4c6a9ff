"""An ordinal head in Keras, then calibration and grading. The data is synthetic.

Choose a backend with the variable KERAS_BACKEND, for example KERAS_BACKEND=torch.
"""

import keras
import numpy as np

import stairwise
from stairwise.keras import Kappa, OrdinalHead, OrdinalLoss

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
features = random.normal(size=(3000, 8)).astype("float32")
ranks = np.digitize(features[:, 0] + random.normal(0, 0.7, 3000), [0.0, 0.8, 1.4, 2.0])
train, validation, test = np.split(np.arange(3000), 3)

head = OrdinalHead(num_levels=5, method="condor")
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(32, activation="relu"), head])
model.compile(
    optimizer=keras.optimizers.Adam(0.02),
    loss=OrdinalLoss(5, "condor"),
    metrics=[Kappa(5, "condor", weights="quadratic")],
)
model.fit(features[train], ranks[train], batch_size=100, epochs=5, verbose=2)

probabilities = keras.ops.convert_to_numpy(head.probabilities(model(features)))
decision = stairwise.Decision.fit(probabilities[validation], ranks[validation])
predicted = decision.predict(probabilities[test])
kappa = stairwise.kappa(ranks[test], predicted, levels=range(5), weights="quadratic")
print(f"{decision.decoder}: quadratic kappa {kappa:.2f}")
