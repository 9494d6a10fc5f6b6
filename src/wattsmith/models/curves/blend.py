"""How much each method counts, and how far intervals must be stretched, both judged on held-out programs."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from wattsmith.core.arrays import Array, Indices

PARTS = 6  # weights are tried in sixths
RESAMPLES = 200
PRIOR_PROGRAMS = 30  # with this many, the evidence counts as much as the usual weights
TAIL = 0.05
STRETCHES = (0.3, 5.0)


@dataclass(frozen=True)
class Blend:
    weights: Array  # for time and for energy: of each method
    stretch: Array  # for time and for energy: below and above

    def of(self, summaries: Array) -> Array:
        """From each method's median, reach below and reach above, to the same three rows for all together."""
        halves = summaries.reshape(len(summaries), 3, 2, -1)
        blended = np.einsum("hm,mshk->shk", self.weights, halves)
        blended[1:] *= self.stretch.T[..., None]
        return np.asarray(blended.reshape(3, -1))


def choose(summaries: Array, truths: Array, programs: Indices, usual: Array, only: int | None) -> Blend:
    """From held-out predictions, by case and method, and the true curves with NaN where they are not to be scored.

    The weights start from `usual`, and follow the evidence the further, the more programs it rests on.
    """
    weights, stretch, count = [], [], len(np.unique(programs))
    for predicted, true in zip(np.split(summaries, 2, axis=-1), np.hsplit(truths, 2), strict=True):
        if only is None:
            mix = usual + (_weights(predicted[:, :, 0], true, programs) - usual) * count / (count + PRIOR_PROGRAMS)
        else:
            mix = np.eye(len(usual))[only]
        middle, below, above = np.einsum("m,cmsk->sck", mix, predicted)
        share = min((1 - TAIL) * (1 + 0.25 / count), 1)  # a small sample seldom holds the worst case
        weights.append(mix)
        stretch.append([np.nanquantile((middle - true) / below, share), np.nanquantile((true - middle) / above, share)])
    return Blend(np.array(weights), np.clip(stretch, *STRETCHES))


def _weights(medians: Array, truths: Array, programs: Indices) -> Array:
    """Bayesian bootstrap: the best mix is luck when programs are few, so take the mean of the best over resamples."""
    methods = medians.shape[1]
    mixes = np.array(
        [np.bincount(mix, minlength=methods) for mix in combinations_with_replacement(range(methods), PARTS)]
    )
    mixes = mixes / PARTS
    _, program = np.unique(programs, return_inverse=True)
    errors = np.zeros((program.max() + 1, len(mixes)))
    for at, predicted, true in zip(program, medians, truths, strict=True):
        scored = ~np.isnan(true)
        errors[at] += np.abs(mixes @ predicted[:, scored] - true[scored]).mean(axis=1)
    resamples = np.random.default_rng(0).dirichlet(np.full(len(errors), 0.25), RESAMPLES)
    return np.asarray(mixes[(resamples @ errors).argmin(axis=1)].mean(axis=0))
