"""Adapting a fitted calibration to a new site, for an ensemble that averages probabilities."""

from __future__ import annotations

import numpy as np

from stairwise._ordinal.calibration.temperature import Scaling
from stairwise._ordinal.ops import NUMPY

# The prior standard deviations of the changes to the calibrated logits. The tilt is the change of
# the highest level's logit relative to the lowest's, spread evenly over the levels between. A new
# site mostly grades higher or lower, so it is much freer than the bias of a single level.
LOG_SHARPNESS_SD = 0.5
TILT_SD = 4.0
BIAS_SD = 0.5
# Parameters stay within this many standard deviations, so that a line search cannot overflow.
_BOUND = 20.0


def recalibrate(scaling: Scaling, log_probabilities: np.ndarray, ranks: np.ndarray) -> Scaling:
    """Refit `scaling` to the members' uncalibrated log-probabilities (members, rows, levels).

    Each member's calibrated logits z become sharpness * z + tilt * k / (K - 1) + bias_k. The fit
    maximises the likelihood of the members' mean probability, under a normal prior around no
    change. The prior keeps it steady on a few dozen rows, and finite when a level is absent.
    """
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    logits = scaling.scale * np.maximum(log_probabilities, scaling.floor) + scaling.shift
    num_levels, rows = logits.shape[-1], np.arange(len(ranks))
    # Parameters are in units of their prior. All but the first map to biases by this matrix.
    to_biases = np.c_[TILT_SD * np.linspace(-0.5, 0.5, num_levels), BIAS_SD * np.eye(num_levels)]

    def unpack(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        return float(np.exp(LOG_SHARPNESS_SD * parameters[0])), to_biases @ parameters[1:]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, biases = unpack(parameters)
        log_p = NUMPY.log_softmax(sharpness * logits + biases)
        of_truth = log_p[:, rows, ranks]
        log_likelihood = logsumexp(of_truth, axis=0)
        # A member's gradient counts by its share of the probability given to the true level.
        responsibility = np.exp(of_truth - log_likelihood)
        by_logit = responsibility[..., None] * (np.exp(log_p) - np.eye(num_levels)[ranks])
        by_sharpness = LOG_SHARPNESS_SD * sharpness * (by_logit * logits).sum()
        gradient = np.append(by_sharpness, by_logit.sum(axis=(0, 1)) @ to_biases)
        return parameters @ parameters / 2 - log_likelihood.sum(), gradient + parameters

    start = np.zeros(num_levels + 2)
    bounds = [(-_BOUND, _BOUND) for _ in start]
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    sharpness, biases = unpack(fitted)
    shift = sharpness * np.array(scaling.shift) + biases
    return Scaling(sharpness * scaling.scale, tuple(shift.tolist()), scaling.floor)
