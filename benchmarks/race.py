"""How soon the peers' methods reach a fit. Each is stopped the moment that it does, which no user could do."""

import contextlib
import re
import signal
import time
from functools import partial
from math import inf

import numpy as np
import pytensorlab
import pyttb
from tensorly import decomposition

from .measure import settle

_MANY = 5000


class _Finished(BaseException):
    pass


class Clock:
    """Times one contender, which reports its fits. Scoring a model for it is not counted."""

    def __init__(self, x, target):
        self._x, self._target, self.trace = x, target, []

    def run(self, contender, allowed):
        """The seconds to reach the target, or infinity."""

        def give_up(*_):
            raise _Finished

        settle()
        signal.signal(signal.SIGALRM, give_up)
        self._began = time.perf_counter()
        with contextlib.suppress(_Finished, Exception):
            signal.setitimer(signal.ITIMER_REAL, allowed, 0.1)
            try:
                contender(self)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        return self.trace[-1][0] if self.trace and self.trace[-1][1] >= self._target else inf

    def report(self, fit):
        self.trace.append((time.perf_counter() - self._began, fit))
        if fit >= self._target:
            raise _Finished

    def score(self, fit_of, *model):
        left, stopped = signal.setitimer(signal.ITIMER_REAL, 0), time.perf_counter()
        fit = fit_of(self._x, *model)
        self._began += time.perf_counter() - stopped
        signal.setitimer(signal.ITIMER_REAL, *left)
        self.report(fit)

    def write(self, text):
        """pyttb tells its fit only by printing it."""
        if found := re.search(r"Iter +\d+: f(?:it)? = (\S+)", text):
            self.report(float(found[1]))


def cp_fit(x, factors):
    factors = [np.asarray(factor, np.float64) for factor in factors]
    node = np.tensordot(x, factors[-1], 1)
    for factor in factors[-2::-1]:
        node = np.einsum("...ir,ir->...r", node, factor)
    return _fit(x, 2 * node.sum() - np.prod([factor.T @ factor for factor in factors], axis=0).sum())


def tucker_fit(x, factors):
    core = x
    for factor in factors:
        core = np.tensordot(core, np.linalg.qr(np.asarray(factor, np.float64)).Q, (0, 0))
    return _fit(x, np.vdot(core, core))


def _fit(x, gain):
    flat = x.ravel("K")
    return 1 - max(0.0, 1 - gain / np.einsum("i,i", flat, flat, dtype=np.float64)) ** 0.5


def _printing(clock, function, *arguments, **options):
    with contextlib.redirect_stdout(clock):
        function(*arguments, stoptol=1e-11, maxiters=_MANY, printitn=1, **options)


def cp_contenders(x, tensor, rank):
    def cpd(clock, **options):
        clock.score(cp_fit, pytensorlab.cpd(x, rank, print_steps=False, **options)[0].factors)

    def parafac(clock, **options):
        def callback(model, error=1.0):
            clock.report(1 - float(error))

        decomposition.parafac(x, rank, _MANY, tol=1e-11, return_errors=True, callback=callback, **options)

    contenders = {
        "pyTensorlab cpd, unrefined": partial(cpd, refinement=False),
        "pyTensorlab cpd": cpd,
        "pyttb": lambda clock: _printing(clock, pyttb.cp_als, tensor, rank),
        "TensorLy": partial(parafac, init="random"),
        "TensorLy, line search": partial(parafac, init="random", linesearch=True),
    }
    if x.size < 10**7:  # On larger arrays these starts alone take longer than the others' whole runs.
        contenders |= {
            "pyttb, nvecs": lambda clock: _printing(clock, pyttb.cp_als, tensor, rank, init="nvecs"),
            "TensorLy, svd": partial(parafac, init="svd"),
            "TensorLy, svd, line search": partial(parafac, init="svd", linesearch=True),
        }
    return contenders


def tucker_contenders(x, tensor, ranks):
    def with_pytensorlab(clock):
        model = pytensorlab.mlsvd_rsi(x, ranks)[0]
        for _ in range(_MANY):
            clock.score(tucker_fit, model.factors)
            model = pytensorlab.lmlra_hooi(x, model, pytensorlab.LMLRAHooiOptions(maxiter=1, display=0))[0]

    def with_pyttb(clock):
        factors = pyttb.hosvd(tensor, 0.0, verbosity=0, ranks=np.array(ranks)).factor_matrices
        clock.score(tucker_fit, factors)
        _printing(
            clock,
            pyttb.tucker_als,
            tensor,
            ranks,
            init=[factor[:, :r] for factor, r in zip(factors, ranks, strict=True)],
        )

    def with_tensorly(clock):
        model = "random"
        for _ in range(_MANY):
            model = decomposition.tucker(x, ranks, n_iter_max=1, init=model, tol=0)
            clock.score(tucker_fit, model.factors)

    return {
        "pyTensorlab mlsvd_rsi": with_pytensorlab,
        "pyttb hosvd": with_pyttb,
        "pyttb": lambda clock: _printing(clock, pyttb.tucker_als, tensor, ranks),
        "TensorLy": with_tensorly,
    }


def race(x, rank, target, patience, repeats=1, to_the_end=False):
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    tensor = pyttb.tensor(np.asfortranarray(x), copy=False)
    contenders = (cp_contenders if isinstance(rank, int) else tucker_contenders)(x, tensor, rank)
    return first_to_arrive(x, contenders, target, patience, repeats, to_the_end)


def first_to_arrive(x, contenders, target, patience, repeats=1, to_the_end=False):
    """The fastest peer's seconds and name, and every contender's trace. Each is cut off at the best time so far."""
    best, traces = (patience, None), {}
    for name, contender in contenders.items():
        times = []
        for seed in range(repeats):
            np.random.seed(seed)
            clock = Clock(x, target)
            times.append(clock.run(contender, patience if to_the_end else best[0] + 0.01))
            traces[name] = clock.trace
        if (taken := float(np.median(times))) < best[0]:
            best = taken, name
    return *best, traces
