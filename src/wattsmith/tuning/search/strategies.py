"""The strategies by name. The first is the default."""

from wattsmith.tuning.search.base import Strategy
from wattsmith.tuning.search.local import local
from wattsmith.tuning.search.plain import at_random, exhaustive
from wattsmith.tuning.search.surrogate import surrogate

STRATEGIES: dict[str, Strategy] = {
    "surrogate": surrogate,
    "local": local,
    "random": at_random,
    "exhaustive": exhaustive,
}
