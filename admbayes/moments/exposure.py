"""The times, and weights, from which a subject's AUC or Cmax is worked out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from admbayes.evidence.dose import Dose
from admbayes.evidence.study import Exposure
from admbayes.kernels.native import Floats
from admbayes.moments.regimen import dose_times

_HORIZON = 2.0**17  # where an endless window ends: 15 years in hours, or 3 months in minutes
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)


class Grid(NamedTuple):
    times: Floats
    weights: Floats
    sampled: Floats  # 1 at a real sample, which carries residual error; 0 on the model's smooth curve


def _curve(start: float, end: float, doses: Sequence[Dose], panels_per_doubling: int) -> Grid:
    """Gauss-Legendre panels that widen away from each dose and each end of an infusion, where the curve bends."""
    end = start + _HORIZON if math.isinf(end) else end
    lengths = [dose.amount / dose.rate if dose.rate else dose.duration or 0.0 for dose in doses]
    bends = [dose_times(x, start) + shift for x, length in zip(doses, lengths, strict=True) for shift in {0.0, length}]
    edges = np.unique(np.clip(np.concatenate([[start, end], *bends]), start, end))
    times, weights = [edges], [np.zeros(len(edges))]
    for left, right in zip(edges[:-1], edges[1:], strict=True):
        doublings = max(7, math.ceil(math.log2(16 * (right - left))))
        steps = np.arange(-doublings * panels_per_doubling, 1) / panels_per_doubling
        ends = left + (right - left) * np.append(0, 2.0**steps)
        half = np.diff(ends)[:, None] / 2
        times.append((ends[:-1, None] + half * (1 + _POINTS)).ravel())
        weights.append((half * _WEIGHTS).ravel())
    all_times = np.concatenate(times)
    all_times[len(edges) - 1] -= 1e-7 * (1 + abs(end))  # a dose at the very end belongs to the next window
    return Grid(all_times, np.concatenate(weights), np.zeros(len(all_times)))


def exposure_grid(exposure: Exposure, doses: Sequence[Dose]) -> Grid:
    """A paper's samples are summed by trapezoids, and an AUC to infinity takes its tail from the curve."""
    times = np.array([time for time in exposure.times if exposure.start <= time <= exposure.end])
    if not len(times):
        return _curve(exposure.start, exposure.end, doses, 1 if exposure.kind == "auc" else 2)
    padded = np.concatenate([times[:1], times, times[-1:]])
    parts = [Grid(times, (padded[2:] - padded[:-2]) / 2, np.ones(len(times)))]
    if exposure.kind == "auc":
        gaps = (exposure.start, times[0]), (times[-1], exposure.end)
        parts += [_curve(start, end, doses, 1) for start, end in gaps if start < end]
    return Grid(*map(np.concatenate, zip(*parts, strict=True)))
