"""Fit the prior that comes with Wattsmith to the recorded curves, and write it into the package."""

import argparse
from collections import Counter
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import recorded
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp

from wattsmith.core.observation import Activity
from wattsmith.core.setting import AS_FOUND
from wattsmith.governor import grid, priors
from wattsmith.models import bundled
from wattsmith.store.files import replace_json
from wattsmith.workflows.guides import shape_features

CREDIT = [
    "Fitted to measurements published by others. It holds none of them.",
    "Yijia Zhang et al., GEEPAFS, EuroSys 2024 (zyjopensource/GPU-DVFS-Dataset)",
    "Jie You, Jae-Won Chung, Mosharaf Chowdhury, Zeus, NSDI 2023 (ml-energy/zeus, Apache-2.0)",
    "Jae-Won Chung et al., Perseus, SOSP 2024 (ml-energy/zeus, Apache-2.0)",
    "Qiang Wang, Xiaowen Chu et al. (blackjack2015/NV-DVFS-Benchmark and dlbench_dvfs)",
    "J. Guerreiro, A. Ilic, N. Roma, P. Tomas, IEEE Access 2019 (hpc-ulisboa/gpuPTXModel, BSD 3-clause)",
    "K. Fan, M. D'Antonio, L. Carpentieri, B. Cosenza et al., SYnergy, SC23 (unisa-hpc/synergy-sc-ae)",
    "Ghazanfar Ali et al. (ghazanfarttu/Optimal-GPU-frequency-using-DNN-based-models, BSD 3-clause)",
]
# Each card's power limit, which a sweep of clocks does not record. Only that of a100-apps is stated by its source.
LIMITS_W = {
    "a100": 500,
    "a40": 300,
    "gtx1080ti": 250,
    "gtx980": 180,
    "gtxtitanx": 250,
    "p100": 250,
    "rtx2070super": 215,
    "v100-kernels": 250,
    "v100": 300,
}
KERNEL_WEIGHT = 0.25  # a kernel is not a whole job
MOST_A_FILE = 20  # curves' worth of weight
DEPTHS = np.array([0.07, 0.15, 0.3, 0.5])
NOISE = 0.008  # of a recorded time
RIDGE = 0.05


def read_all(data):
    sweeps = [data / "sweeps" / f"{name}.csv" for name in recorded.APPLICATION_SWEEPS]
    return [one for path in (*sorted((data / "jobs").glob("*.csv")), *sweeps) for one in recorded.read(path)]


def limit_w(recording):
    if not recording.by_clock:
        return float(recording.top[0])
    return next(float(watts) for card, watts in LIMITS_W.items() if recording.source.startswith(card))


def is_job(recording):
    return recording.source not in recorded.APPLICATION_SWEEPS or recording.source == "a100-apps-dcgm"


def load(recording):
    return bundled.load_of(recording.top[2], limit_w(recording))


def weights(recordings):
    counts = Counter(one.source for one in recordings)
    return np.array(
        [(1 if is_job(one) else KERNEL_WEIGHT) * min(MOST_A_FILE / counts[one.source], 1) for one in recordings]
    )


def curve(recording, column):
    """At those of DEPTHS that it reaches: the logarithm of time (column 1) or power (2) over that at the top."""
    logs = np.log(recording.tables[max(recording.tables)][::-1] / recording.top)
    depths = DEPTHS[-logs[-1, 0] >= DEPTHS]
    return depths, np.interp(depths, -logs[:, 0], logs[:, column])


@cache
def generic():
    return priors.slowdown([0.0], Activity())


def log_likelihoods(recording):
    """Under each generic shape. The tails are Student's, since a few recorded curves jump."""
    prior, (depths, values) = generic(), curve(recording, 1)
    rows = grid.rows(depths, np.zeros(len(depths), dtype=np.intp), 1)
    errors = prior.shapes @ rows.T - values
    inverse = np.linalg.inv(rows @ prior.spread @ rows.T + NOISE**2 * np.eye(len(depths)))
    return -(4 + len(depths)) / 2 * np.log1p(((errors @ inverse) * errors).sum(axis=1) / 4)


def fit_tilt(recordings):
    """The log-linear odds over the shapes under which the recorded curves are likeliest."""
    fits = np.array([log_likelihoods(one) for one in recordings])
    features = np.array([shape_features(generic(), load(one)) for one in recordings])
    weight = weights(recordings)

    def loss(tilt):
        odds = features @ tilt
        return RIDGE * tilt @ tilt - weight @ (logsumexp(odds + fits, axis=1) - logsumexp(odds, axis=1))

    return minimize(loss, np.zeros(features.shape[-1])).x


def fit_peaks(recordings):
    curves = [(*curve(one, 2), -np.log(load(one))) for one in recordings]

    def loss(peaks):
        errors = [np.abs(values + priors.limit_bite(depths, room - peaks)).mean() for depths, values, room in curves]
        return weights(recordings) @ errors

    return minimize_scalar(loss, bounds=(0, 0.5), method="bounded").x


def best_saving(recording):
    responses = [recording(setting) for setting in recording.settings()]
    allowed = [one.time * one.power_w for one in responses if one.time <= 1 + bundled.BUDGET_PCT / 100]
    return 1 - min(allowed) / recording(AS_FOUND).power_w


def fit_saving(recordings):
    loads = np.array([load(one) for one in recordings]) - bundled.USUAL_LOAD
    roots, weight = np.sqrt([max(best_saving(one), 0) for one in recordings]), weights(recordings)
    slope, usual = np.polyfit(loads, roots, 1, w=np.sqrt(weight))
    return usual, slope, np.sqrt(np.average((roots - usual - slope * loads) ** 2, weights=weight))


def fit(recordings):
    by_clock = [one for one in recordings if one.by_clock]
    by_limit = [one for one in recordings if not one.by_clock]
    fitted = (fit_tilt(by_clock), fit_peaks(by_limit), fit_saving(by_clock), fit_saving(by_limit))
    return bundled.Fitted(*(np.round(part, 3).tolist() for part in fitted))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds jobs/ and sweeps/")
    parser.add_argument("-o", "--output", type=Path, default=bundled.PATH)
    options = parser.parse_args()
    recordings = read_all(options.data)
    parameters = asdict(fit(recordings))
    replace_json(options.output, {"format": bundled.FORMAT, "credit": CREDIT, "parameters": parameters})
    print(f"{options.output}: fitted to {len(recordings)} curves: {parameters}")


if __name__ == "__main__":
    main()
