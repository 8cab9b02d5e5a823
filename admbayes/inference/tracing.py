"""Finding a posterior's ridges, and tracing them slice by slice.

Each slice holds one parameter still and fits a normal distribution to the rest, from gradients a little way out along
each of its axes. That averages over a skew or a wall which the curvature at a mode would miss.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from admbayes.inference.coordinates import Coordinates
from admbayes.inference.ridge import KNOTS, Ridge
from admbayes.inference.target import Target
from admbayes.kernels.native import Floats, Ints
from admbayes.kernels.threads import cores

ALL_MOVE_UP_TO, MOST_MOVING = 24, 40  # coordinates. Above the first, only the shared parameters follow a ridge
MOST_RIDGES, CANDIDATES = 3, 3
PROBE, ROUGH = 3.0, 1.4  # a direction whose gradient is this near a standard normal's is not traced
VERY_ROUGH = 4.0
FAR, STRAYING = 5.0, 0.06  # a ridge is followed if this share of its mass is that many SDs out
MOST_SLICES = 30  # tried on each side
DEPTH = 11.0  # the fall in the log marginal at which a ridge ends
ARM = 1.7  # how far out the gradients are taken, in SDs
DEEP = 2.5  # a valley in the log marginal that NUTS crosses too seldom
SMOOTHING = 0.12  # of t, in SDs of its coordinate


@dataclass(frozen=True)
class _Slice:
    t: float
    mean: Floats
    root: Floats
    log_mass: float = -math.inf
    surprise: float = math.inf  # how far the first guess was off, in SDs
    unsettled: float = 0.0  # the length of the last step


@dataclass(frozen=True)
class _Tracer:
    target: Target
    moving: Ints
    rotation: Floats

    def fitted(self, t: float, mean: Floats, root: Floats, rounds: int) -> _Slice | None:
        count, guess, found = len(mean), mean, None
        arms = ARM * np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
        weights = np.append(1 - count / ARM**2, np.full(2 * count, 0.5 / ARM**2))
        white = np.zeros((len(arms), self.target.size))
        rate, previous = 1.0, np.zeros(count)
        for _ in range(rounds):
            white[:, self.moving] = t * self.rotation[:, 0] + (mean + arms @ root.T) @ self.rotation[:, 1:].T
            densities, gradients = self.target.densities_and_gradients(white)
            if densities[0] == -math.inf:
                break
            if (walled := densities[1:].reshape(2, -1).min(axis=0) < densities[0] - 200).any():
                root = root * np.where(walled, 0.4, 1.0)
                continue
            gradients = gradients[:, self.moving] @ self.rotation[:, 1:] @ root
            change = (gradients[1 + count :] - gradients[1 : 1 + count]) / (2 * ARM)
            curvatures, axes = np.linalg.eigh((change + change.T) / 2)
            curvatures, pull = curvatures.clip(0.6), weights @ gradients @ axes
            step = pull / curvatures
            length = math.sqrt(step @ pull)
            step *= 3 / max(length, 3)
            log_mass = weights @ densities + min(step @ pull / 2, 0.3) + np.log(root.diagonal()).sum()
            # Against a wall, whole steps overshoot back and forth.
            rate, previous = rate * (0.6 if axes @ step @ previous < 0 else 1), axes @ step
            mean = mean + rate * root @ previous
            half = root @ axes * curvatures.clip(None, 30) ** (-0.4 * rate)
            root = np.linalg.cholesky(half @ half.T)
            found = _Slice(t, mean, root, log_mass, float(np.linalg.norm(np.linalg.solve(root, mean - guess))), length)
            if length < 0.4 and abs(np.log(curvatures)).max(initial=0) < 0.4:
                break
        return found if found and length < 4 else None

    def slices(self) -> list[_Slice]:
        """In order of t, out to where the marginal is negligible or the ridge is lost."""
        count = len(self.moving) - 1
        first = self.fitted(0.0, np.zeros(count), np.eye(count), 12)
        if first is None:
            return []
        found, top = [first], first.log_mass
        for step in (0.6, -0.6):
            found.reverse()
            for _ in range(MOST_SLICES):
                last, recent = found[-1], found[-3:]
                if last.log_mass < top - DEPTH or abs(step) < 0.15:
                    break
                offsets, means = np.array([each.t - last.t for each in recent]), [each.mean for each in recent]
                guess = np.linalg.solve(np.vander(offsets - step), means)[-1]
                if last.unsettled > 0.7:  # a parabola would magnify its error
                    guess = last.mean + step * (recent[0].mean - last.mean) / (offsets[0] or 1.0)
                new = self.fitted(last.t + step, guess, last.root, 4)
                if new is None or new.surprise > 4 or new.log_mass < last.log_mass - 8:
                    step /= 2
                    continue
                found.append(new)
                top = max(top, new.log_mass)
                allowed = 1 + 0.4 * (top - new.log_mass)
                strain = max(new.surprise / 1.2, abs(new.log_mass - last.log_mass) / allowed)
                step *= max(float(np.clip(1 / math.sqrt(strain + 1e-9), 0.6, 1.5)), 0.4 / abs(step))
        return found[::-1]


def _masses(slices: list[_Slice]) -> Floats:
    places, logs = np.array([(each.t, each.log_mass) for each in slices]).T
    return logs + np.log(np.gradient(places))


def _strays(slices: list[_Slice]) -> bool:
    """Whether much of the posterior lies where a standard normal would hardly go, in slices that a normal fits."""
    masses = _masses(slices)
    shares = np.exp(masses - np.logaddexp.reduce(masses))
    far = np.array([each.t**2 + each.mean @ each.mean > FAR**2 and each.unsettled < 0.5 for each in slices])
    return bool(shares[far].sum() > STRAYING)


def _quantiles(fine: Floats, logs: Floats) -> Floats:
    """The t at each knot that makes its coordinate standard normal, from the log marginal on a fine grid."""
    heights = np.exp(logs - logs.max())
    # Each tail carries on as it ends, or is cut short if it has not begun to fall.
    falls = np.diff(logs)[[0, -1]] / np.diff(fine)[[0, -1]] * [1, -1]
    tails = heights[[0, -1]] / falls.clip(4 / np.ptp(fine))
    below = tails[0] + np.append(0, np.cumsum(np.diff(fine) * (heights[1:] + heights[:-1]) / 2))
    whole = below[-1] + tails[1]
    scores = np.array([NormalDist().inv_cdf(share) for share in (below / whole).clip(1e-12, 1 - 1e-12)])
    beyond = np.array([-4.0, 4.0]) * KNOTS[-1]
    ends = fine[[0, -1]] + beyond * np.minimum(tails * (0.8 + abs(scores[[0, -1]])) / heights[[0, -1]], np.ptp(fine))
    offsets = SMOOTHING * np.linspace(-4, 4, 33)
    kernel = np.exp(-0.5 * (offsets / SMOOTHING) ** 2)
    scores, fine = np.insert(scores[[0, -1]] + beyond, 1, scores), np.insert(ends, 1, fine)
    return np.interp(KNOTS[:, None] + offsets, scores, fine) @ kernel / kernel.sum()


def _ridge(tracer: _Tracer, slices: list[_Slice]) -> Ridge:
    from scipy.interpolate import CubicSpline, PchipInterpolator

    places, logs = np.array([(each.t, each.log_mass) for each in slices]).T
    fine = np.linspace(places[:-1], places[1:], 32, endpoint=False).T.ravel()
    t = _quantiles(fine, CubicSpline(places, logs)(fine).clip(logs.min(), logs.max() + 0.5))
    within = t.clip(places[0], places[-1])
    means = CubicSpline(places, [each.mean for each in slices], bc_type="natural")
    path = np.column_stack([t, means(within) + (t - within)[:, None] * means(within, 1)])
    # A spline that cannot overshoot keeps the diagonal positive.
    roots = PchipInterpolator(places, [each.root for each in slices])(within)
    rims = np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1])
    split = bool(np.any((rims - logs > DEEP) & (rims > logs.max() - DEPTH / 2)))
    return Ridge(tracer.target.space, tracer.target, tracer.moving, tracer.rotation, path, roots, split)


def _probed(target: Target, moving: Ints, parameters: Ints) -> tuple[Floats, Floats]:
    """Each parameter's direction, and how far the gradient is from a standard normal's `PROBE` SDs out along it."""
    steps = 1e-4 * (moving[:, None] == np.arange(target.size))
    directions = (target.values(steps) - target.values(-steps))[:, parameters]
    directions /= np.linalg.norm(directions, axis=0).clip(1e-300)
    white = np.zeros((2 * directions.shape[1], target.size))
    white[:, moving] = PROBE * np.vstack([directions.T, -directions.T])
    misfits = (target.densities_and_gradients(white)[1] + white)[:, moving]
    return directions, np.linalg.norm(misfits, axis=1).reshape(2, len(parameters)).mean(axis=0)


def _next_ridge(target: Target, moving: Ints, candidates: Ints, insist: bool) -> Ridge | None:
    """Slice by each of the roughest few parameters, and keep the one whose slices hold the most mass: a parameter that
    turns back along the ridge loses what lies beyond the turn."""
    directions, roughness = _probed(target, moving, candidates)
    order = np.argsort(-roughness)
    chosen = [i for i in order[: CANDIDATES + insist] if insist or roughness[i] > ROUGH]
    tracers = [_Tracer(target, moving, np.linalg.qr(directions[:, [i]], mode="complete").Q) for i in chosen]
    with ThreadPoolExecutor(cores()) as pool:
        traces = zip(tracers, pool.map(_Tracer.slices, tracers), strict=True)
        useful = [trace for trace in traces if len(trace[1]) >= 4 and (insist or _strays(trace[1]))]
    return _ridge(*max(useful, key=lambda trace: np.logaddexp.reduce(_masses(trace[1])))) if useful else None


def _parts(coordinates: Coordinates) -> tuple[Ints, Ints]:
    """The coordinates that would follow a ridge, and the shared parameters that are not SDs."""
    space, shared = coordinates.space, coordinates.root.layout.shared
    spreads = [i for i, parameter in enumerate(space.problem.parameters) if parameter.is_spread]
    moving = np.arange(coordinates.size) if coordinates.size <= ALL_MOVE_UP_TO else shared
    return moving, shared[~np.isin(shared, [*spreads, *space.scale_pairs[:, 1]])]


def is_rough(target: Target, coordinates: Coordinates) -> bool:
    """Whether `target`, which is `coordinates` unfolded, would diverge at the usual step size."""
    moving, locations = _parts(coordinates)
    # A ridge's coordinates reach further into the tails, where it fits less well.
    limit = VERY_ROUGH if target is coordinates else ROUGH
    return 0 < len(moving) <= MOST_MOVING and bool(np.any(_probed(target, moving, locations)[1] > limit))


def unfolded(coordinates: Coordinates, *, insist: bool = False) -> Target:
    """Coordinates that follow each ridge which leads far from `coordinates`; those themselves if there is none.

    With `insist`, some direction is followed even so, and it may be a spread's.
    """
    space, shared = coordinates.space, coordinates.root.layout.shared
    moving, locations = _parts(coordinates)
    is_scale = np.isin(np.arange(space.size), space.scale_pairs[:, 1])
    if not 1 < len(moving) <= MOST_MOVING:
        return coordinates
    # A bend suits one hump, and would put a second out of reach.
    target: Target = replace(coordinates, bends=coordinates.bends * is_scale)
    for _ in range(MOST_RIDGES):
        ridge = _next_ridge(target, moving, locations, False)
        if ridge is None and insist:  # not along the effects' SDs, whose funnels are dealt with already
            ridge = _next_ridge(target, moving, shared[~is_scale[shared]], True)
        if ridge is None:
            break
        target, insist = ridge, False
        if ridge.split:  # only the outermost ridge can hop
            break
    return target if isinstance(target, Ridge) else coordinates
