"""The families that the default model tries, in order: each may look at those before it."""

from __future__ import annotations

from giveortake._families.family import Family, Task
from giveortake._families.latent.kernel import GaussianProcess
from giveortake._families.latent.linear import Linear
from giveortake._families.latent.mixed import Mixed
from giveortake._families.logged import OnLogScale
from giveortake._families.neural.family import Networks
from giveortake._families.rates import OnRoughRates
from giveortake._families.series.corrected import Corrected
from giveortake._families.series.family import Series
from giveortake._families.series.timeless import Timeless
from giveortake._families.series.timeline import Timeline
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

PILOTS: list[Family] = [Linear(pilot=True), GaussianProcess(pilot=True)]
"""The quick ones, which settle the target's scale and its outliers before the others start."""

PLAIN: Family = Linear()
"""The one that finds an exact rule behind the values, in some milliseconds."""


def forecasters(task: Task, timeline: Timeline) -> list[Family]:
    """The series model comes first, as the one that the blend leans on."""
    series = Series(timeline)
    first: list[Family] = [series]
    others = [family for family in FAMILIES if not isinstance(family, Networks)]
    # With nothing but the time to learn from, networks take most of the fit and add nothing.
    if has_inputs := bool(series.inputs(task).any()):
        first, others = [series, Corrected(series, Trees())], FAMILIES
    timeless = [Timeless(own, has_inputs) for own in others] if len(timeline.clock) else others
    return [*(map(OnRoughRates, first) if task.target.rate else first), *timeless]


def forecast_pilots(timeline: Timeline) -> tuple[Series, Family]:
    """The quick ones for a forecast. The first has an evidence that judges each row by the past."""
    return Series(timeline), PLAIN
