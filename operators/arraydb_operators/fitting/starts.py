"""Fitting a model from several starts and choosing the best, for any model family."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from math import inf

from ..runtime.run import Run
from .convergence import Estimate, Fitted, M, Stopping, Verdict
from .restarts import equally_good

SharedSweeps = Generator[tuple[list[M], list[Estimate], Sequence[bool]], None, None]
"""After each sweep of several models at once: the models, their errors, and whether extrapolation made each worse."""
_CLOSE, _JOINED = 0.1, 0.99
"""A start this near the leader, as a share of its error and in its parts, is on its way to the same optimum."""


def in_groups(
    starts: Iterable[M], together: int, fit_group: Callable[[list[M]], Iterable[Fitted[M]]]
) -> Iterator[Fitted[M]]:
    """Fit the starts, as many at a time as fit in memory `together`."""
    rest = iter(starts)
    while group := list(islice(rest, together)):
        yield from fit_group(group)


def side_by_side(
    starts: Sequence[M],
    sweeps_from: Callable[[list[M]], SharedSweeps[M]],
    stopping: Stopping,
    run: Run,
    *,
    regroups: bool,
    enough: float = inf,
) -> list[Fitted[M]]:
    """Sweep starts together until each has converged or joined a better one, and return each at its best.

    If it `regroups`, finished starts are left out of later sweeps. That resets the momentum of the others, so it is
    done only when half have finished. The race also ends once `enough` starts have joined a leader that has converged.
    """
    racing = fits = [Fitted(start) for start in starts]
    while racing:
        with closing(sweeps_from([each.model for each in racing])) as sweeps:
            for found in sweeps:
                for fitted, model, estimate, overshot in zip(racing, *found, strict=True):
                    _record(fitted, model, estimate, overshot, stopping)
                leader, done = max(fits, key=lambda each: each.estimate.fit), len(racing[0].history)
                run.check()
                if run.progress:
                    run.report("Starts", done, stopping.max_iter, f"fit ~{leader.history[-1]:.6f}")
                if done >= stopping.max_iter:
                    return fits
                if _is_decided(fits, leader, enough):
                    return fits
                if (left := _unfinished(racing, leader, len(racing) // 2 if regroups else 0)) is not None:
                    racing = left
                    break
    return fits


def _is_decided(fits: list[Fitted[M]], leader: Fitted[M], enough: float) -> bool:
    """Comparing the models' parts costs about a sweep of a small array, so their errors are compared first."""
    if not leader.converged or enough > len(fits) or sum(_is_close(each, leader) for each in fits) < enough:
        return False
    return sum(each is leader or _has_joined(each, leader) for each in fits) >= enough


def _unfinished(racing: list[Fitted[M]], leader: Fitted[M], most: int) -> list[Fitted[M]] | None:
    """The starts that must go on, or `None` as soon as there are known to be more than `most`."""
    left = []
    for each in sorted(racing, key=lambda each: each.estimate.fit):
        if not (each.converged or (leader.converged and _has_joined(each, leader))):
            left.append(each)
            if len(left) > most:
                return None
    return left


def _record(fitted: Fitted[M], model: M, estimate: Estimate, overshot: bool, stopping: Stopping) -> None:
    """Keep the result of a sweep if it is the best so far."""
    fit, history = estimate.fit, fitted.history
    change = fit - fitted.estimate.fit if history else inf
    fitted.converged = not overshot and abs(change) < max(stopping.tolerance(fit), estimate.resolution)
    if change > 0:
        fitted.model, fitted.estimate = model, estimate
    history.append(fitted.estimate.unpenalised.fit)


def _is_close(start: Fitted[M], leader: Fitted[M]) -> bool:
    return leader.estimate.fit - start.estimate.fit < _CLOSE * (1 - leader.estimate.fit)


def _has_joined(start: Fitted[M], leader: Fitted[M]) -> bool:
    return _is_close(start, leader) and leader.model.agrees_with(start.model, _JOINED)


def _is_as_good(best: Fitted[M], rival: Fitted[M]) -> bool:
    return equally_good(best, rival) or _has_joined(rival, best)


def best_of(
    fits: Iterable[Fitted[M]],
    *,
    reduce: Callable[[M], M] = lambda model: model,
    confirms: Callable[[Fitted[M], Fitted[M]], bool] = _is_as_good,
) -> Fitted[M]:
    """The best fit, as a start, with the others as its rivals. It is plausible if one of them `confirms` it.

    Only the best model is held whole. The models are compared, and the rivals kept, in the form that `reduce` gives.
    """
    best, reduced = None, []
    for fitted in fits:
        reduced.append(replace(fitted, model=reduce(fitted.model)))
        if best is None or fitted.estimate.at_worst < best.estimate.at_worst:
            best = fitted
    assert best
    winner, *rivals = sorted(reduced, key=lambda each: each.estimate.at_worst)
    agreed = 1 + sum(winner.model.agrees_with(each.model) for each in rivals)
    verdict = Verdict.PLAUSIBLE if any(confirms(winner, each) for each in rivals) else Verdict.OPEN
    return replace(best.as_start(), starts=len(reduced), agreed=agreed, rivals=rivals, verdict=verdict)
