"""Every method as a slow, obvious loop over probabilities, sharing no code with the package.

The numbers are mpmath's: they have more digits than a float64 and no limit on the exponent, so
plain probabilities stay right at logits of 10,000.
"""

from itertools import accumulate
from operator import mul

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 30

# Settings that change a formula. The tests run these beside every registered name.
VARIANTS = (
    "gaussian:variance=2",
    "cumulative-link:link=probit",
    "cumulative-link:link=cloglog",
    "sord:alpha=0.5:power=2",
    "triangular:eta=0.8:alpha=0.1",
    "poisson:temperature=0.5",
    "weighted-kappa:power=1",
    "cdw-ce:power=2:margin=0.03",
)
ENCODINGS = ("onehot", "gaussian", "continuous", "progress", "soft-progress", "binary")
COVERED = (
    *ENCODINGS,
    *("condor", "coral", "softmax", "condor-nll", "corn", "or-cnn", "cumulative-link", "sord"),
    *("beta", "triangular", "binomial", "poisson", "squared-emd", "weighted-kappa", "cdw-ce"),
)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def normalised(values):
    total = mp.fsum(values)
    return [value / total for value in values]


def hazard(u):
    return mp.exp(u) if u <= 20 else mp.exp(20) * (u - 19)


LINKS = {
    "logit": lambda u: (sigmoid(u), sigmoid(-u)),
    "probit": lambda u: (mp.ncdf(u), mp.ncdf(-u)),
    "cloglog": lambda u: (-mp.expm1(-hazard(u)), mp.exp(-hazard(u))),
}


def target_vector(method, y, levels):
    match method.name:
        case "onehot":
            return [k == y for k in range(levels)]
        case "gaussian":
            spread = 2 * method.variance
            return [
                np.exp(-((k - y) ** 2) / spread) / np.sqrt(np.pi * spread) for k in range(levels)
            ]
        case "continuous":
            return [y / (levels - 1)]
        case "progress":
            return [k < y for k in range(levels - 1)]
        case "soft-progress":
            return [0.5 if k == y else k < y for k in range(levels)]
    return [int(bit) for bit in f"{y + 1:b}".zfill(len(f"{levels:b}"))]


def probabilities(method, outputs, levels):
    """The level probabilities of one row."""
    z = [mp.mpf(float(value)) for value in outputs]
    if method.name in ENCODINGS:
        table = np.array([target_vector(method, y, levels) for y in range(levels)], float)
        spacing = np.mean([np.sum((table[k + 1] - table[k]) ** 2) for k in range(levels - 1)])
        squares = [np.sum((np.array(outputs, float) - row) ** 2) for row in table]
        return normalised([mp.exp(-2 * square / spacing) for square in squares])
    match method.name:
        case "condor" | "condor-nll" | "corn":
            reached = [1, *accumulate(map(sigmoid, z), mul)]
            return list(map(mul, reached, [*(sigmoid(-value) for value in z), 1]))
        case "coral" | "or-cnn" | "cumulative-link":
            link = LINKS[getattr(method, "link", "logit")]
            below, above = zip((0, 1), *(link(-v) for v in accumulate(z, min)), (1, 0), strict=True)
            return [
                max(below[k + 1] - below[k], below[k + 1] * 1e-9)
                if below[k + 1] < above[k]
                else max(above[k] - above[k + 1], above[k] * 1e-9)
                for k in range(levels)
            ]
        case "binomial":
            up, down, n = sigmoid(z[0]), sigmoid(-z[0]), levels - 1
            masses = [mp.binomial(n, k) * up**k * down ** (n - k) for k in range(levels)]
        case "poisson":
            rate = mp.log1p(mp.exp(z[0]))
            masses = [rate**k * mp.exp(-rate) / mp.factorial(k) for k in range(levels)]
        case _:
            return normalised([mp.exp(value) for value in z])
    return normalised([mass ** (1 / method.temperature) for mass in masses])


def row_loss(method, outputs, y, levels, threshold_weights=None):
    if method.name in ENCODINGS:
        target = target_vector(method, y, levels)
        return np.mean([(float(a) - b) ** 2 for a, b in zip(outputs, target, strict=True)])
    z = [mp.mpf(float(value)) for value in outputs]
    p = probabilities(method, outputs, levels)
    below, above = [0, *accumulate(p)], [0, *accumulate(p[::-1])][::-1]
    thresholds = range(levels - 1)
    match method.name:
        case "condor":
            terms = [-mp.log(above[k + 1] if y > k else below[k + 1]) for k in thresholds]
        case "coral" | "or-cnn":
            terms = [-mp.log(sigmoid(z[k] if y > k else -z[k])) for k in thresholds]
        case "condor-nll" | "corn":
            terms = [-mp.log(sigmoid(z[k] if y > k else -z[k])) * (y >= k) for k in thresholds]
        case "squared-emd":
            terms = [(above[k + 1] - (y > k)) ** 2 for k in thresholds]
        case "sord":
            q = [mp.exp(-method.alpha * abs(k - y) ** method.power) for k in range(levels)]
            return -mp.fdot(normalised(q), map(mp.log, p))
        case "beta" | "triangular":
            # These tables are held to dlordinal's in the parity tests.
            return -mp.fdot(method.table(levels)[y].tolist(), map(mp.log, p))
        case "cdw-ce":
            rest = [
                mp.log1p(min(0, method.margin - p[k]))
                if p[k] < 0.5
                else mp.log(min(1, below[k] + above[k + 1] + method.margin))
                for k in range(levels)
            ]
            return -mp.fdot([abs(k - y) ** method.power for k in range(levels)], rest)
        case _:
            return -mp.log(p[y])
    return mp.fdot(terms, threshold_weights or [1] * len(terms))


def kappa_loss(method, rows, levels):
    total = sum(weight for _, _, weight in rows)
    shares = [(y, weight / total) for _, y, weight in rows]
    given = [[float(p) for p in probabilities(method, outputs, levels)] for outputs, _, _ in rows]

    def cost(y, p):
        return sum((abs(y - j) / (levels - 1)) ** method.power * p[j] for j in range(levels))

    pairs = list(zip(shares, given, strict=True))
    observed = sum(share * cost(y, p) for (y, share), p in pairs)
    by_chance = sum(a * b * cost(y, p) for y, a in shares for (_, b), p in pairs)
    return np.log((observed + 1e-7) / (by_chance + 1e-7))


def loss(
    method, outputs, ranks, num_levels, class_weights=None, threshold_weights=None, row_weights=None
):
    """The loss of outputs (N, width) against ranks (N, targets)."""
    total = divisor = start = 0
    for target, levels in enumerate(num_levels):
        stop = start + method.width(levels)
        rows = [
            (
                outputs[n, start:stop],
                y,
                (class_weights[target][y] if class_weights else 1)
                * (1 if row_weights is None else float(row_weights[n])),
            )
            for n, y in enumerate(ranks[:, target].tolist())
            if y != -1
        ]
        start = stop
        for own, y, weight in rows:
            if method.name == "weighted-kappa":
                total += weight * kappa_loss(method, rows, levels)
            else:
                per_threshold = threshold_weights[target] if threshold_weights else None
                total += weight * row_loss(method, own, y, levels, per_threshold)
            divisor += weight * (min(y + 1, levels - 1) if method.name == "corn" else 1)
    return float(total / divisor)


def sample(method, num_levels, *, rows, scale, seed=0):
    """Outputs (float32) and ranks, with a label missing if there are several rows."""
    random = np.random.default_rng(seed)
    parts = [scale * random.normal(size=(rows, method.width(levels))) for levels in num_levels]
    if method.name == "cumulative-link":
        parts = [-np.sort(-part) for part in parts]
    ranks = np.stack([random.integers(levels, size=rows) for levels in num_levels], 1)
    ranks[1:2, 0] = -1
    return np.concatenate(parts, 1).astype(np.float32), ranks
