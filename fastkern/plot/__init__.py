"""Pictures of results, on matplotlib. Each function takes `ax=` and returns the axes."""

from fastkern.errors import missing_extra

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise missing_extra("fastkern.plot", "matplotlib", "plot") from error

from fastkern.plot.effects import average_effects, effects_along, marginal_effects
from fastkern.plot.fits import prediction, relevance, variance_curve
from fastkern.plot.projections import novelty, scores, scree

__all__ = [
    "average_effects",
    "effects_along",
    "marginal_effects",
    "novelty",
    "prediction",
    "relevance",
    "scores",
    "scree",
    "variance_curve",
]
