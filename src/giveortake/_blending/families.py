"""The families that the default model tries, in order: each may look at those before it."""

from __future__ import annotations

from giveortake._families.family import Family
from giveortake._families.latent.kernel import GaussianProcess
from giveortake._families.latent.linear import Linear
from giveortake._families.latent.mixed import Mixed
from giveortake._families.logged import OnLogScale
from giveortake._families.neural.family import Networks
from giveortake._families.trees.family import Trees

FAMILIES: list[Family] = [
    Linear(),
    Mixed(),
    GaussianProcess(),
    Trees(),
    Networks(),
    OnLogScale(Linear()),
    OnLogScale(Mixed()),
]

SCOUTS: list[Family] = [Linear(pilot=True), GaussianProcess(pilot=True)]
"""The quick ones, which settle the target's scale and its outliers before the others start."""

PLAIN: Family = Linear()
"""The one that finds an exact rule behind the values, in some milliseconds."""
