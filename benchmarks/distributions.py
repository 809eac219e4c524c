"""What bounds and steps cost, as ratios to the same method on the plain mixture.

Run: python benchmarks/distributions.py [ROWS]
"""

import sys
import time

import numpy as np

from giveortake.distributions import Limited, LogTransformed
from giveortake.distributions._mixture import mixture

COMPONENTS = 30
METHODS = {
    "mean": lambda dist, y: dist.mean(),
    "std": lambda dist, y: dist.std(),
    "interval": lambda dist, y: dist.interval(),
    "logpdf": lambda dist, y: dist.logpdf(y),
    "crps": lambda dist, y: dist.crps(y),
}


def blend(n_rows, centre, std):
    rng = np.random.default_rng(0)
    shape = (n_rows, COMPONENTS)
    means = centre + std * (rng.normal(size=(n_rows, 1)) + rng.normal(0, 0.4, shape))
    noise = (std * rng.lognormal(0, 0.4, shape)) ** 2
    weights = rng.dirichlet(np.ones(COMPONENTS), n_rows)
    return mixture(weights, means, noise, noise / 20, np.arange(COMPONENTS) // 3)


def seconds(dist):
    y, result = dist.sample(1, rng=0)[0], []
    for method in METHODS.values():
        start = time.process_time()
        method(dist, y)
        result.append(time.process_time() - start)
    return np.array(result)


def main(n_rows):
    cases = {
        "rating": Limited(blend(n_rows, 3.5, 0.8), (1, 5), 1),
        "small count": Limited(blend(n_rows, 3, 1.6), (0, None), 1),
        "log count": Limited(LogTransformed(blend(n_rows, 2, 0.5), 1), (0, None), 1),
        "whole amount": Limited(blend(n_rows, 500, 40), (0, None), 1),
        "share": Limited(blend(n_rows, 0.7, 0.2), (0, 1)),
    }
    print(f"CPU seconds for {n_rows:,} rows of {COMPONENTS} components (ratio to unlimited)")
    print(f"{'':14}" + "".join(f"{name:>14}" for name in METHODS))
    for name, dist in cases.items():
        limited = seconds(dist)
        ratios = limited / np.maximum(seconds(dist.unlimited), 1e-3)
        cells = (f"{value:.2f} ({ratio:.1f})" for value, ratio in zip(limited, ratios, strict=True))
        print(f"{name:14}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
