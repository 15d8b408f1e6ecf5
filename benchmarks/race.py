"""How soon the peers' methods reach a fit. Each is stopped the moment that it does, which no user could do."""

import contextlib
import re
import signal
import sys
import time
from functools import partial
from math import inf, nan
from unittest import mock

import numpy as np
import pytensorlab
import pyttb
from numba.core import event
from pytensorlab.optimization import OptimizationProgressLogger
from tensorly import decomposition

from .measure import settle

_MANY = 5000


class _Finished(BaseException):
    pass


class Clock(event.Listener):
    """Times one contender, which reports its fits. Scoring a model for it is not counted, nor is Numba's compiling."""

    def __init__(self, x, target):
        self._x, self._target, self._pauses = x, target, []
        self.trace, self.failure = [], None

    def run(self, contender, allowed):
        """The seconds to reach the target, or infinity. An exception of the contender's is kept in `failure`."""

        def give_up(*_):
            raise _Finished

        settle()
        signal.signal(signal.SIGALRM, give_up)
        with event.install_listener("numba:compiler_lock", self), contextlib.suppress(_Finished):
            self._began = time.perf_counter()
            signal.setitimer(signal.ITIMER_REAL, allowed, 0.1)
            try:
                contender(self)
            except Exception as error:
                self.failure = error
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        return self.trace[-1][0] if self.trace and self.trace[-1][1] >= self._target else inf

    def on_start(self, _=None):
        """Pause the clock. Pauses may nest."""
        self._pauses.append((signal.setitimer(signal.ITIMER_REAL, 0), time.perf_counter() - self._began))

    def on_end(self, _=None):
        left, elapsed = self._pauses.pop()
        self._began = time.perf_counter() - elapsed
        signal.setitimer(signal.ITIMER_REAL, *left)

    def report(self, fit):
        self.trace.append((time.perf_counter() - self._began, fit))
        if fit >= self._target:
            raise _Finished

    def score(self, fit_of, *model):
        self.on_start()
        fit = fit_of(self._x, *model)
        self.on_end()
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
    return _fit_of_error(1 - gain / squared_norm(x))


def _fit_of_error(squared_error):
    return 1 - max(squared_error, 0.0) ** 0.5


def squared_norm(x):
    flat = x.ravel("K")
    return np.einsum("i,i", flat, flat, dtype=np.float64)


def watched_cpd(x, rank, squares, watch, **options):
    """pyTensorlab's `cpd`, which calls `watch` with its fit before each step. A true result ends the current stage.

    `cpd` has no callback, so this hooks the test for convergence. `squares` is the squared norm of `x`.
    """
    has_ended = OptimizationProgressLogger.check_termination

    def optimization(tensor, start, options=None):
        # A stage that fits a compressed copy also misses whatever the compression dropped.
        dropped = 0.0 if tensor is x else squares - squared_norm(tensor)

        def check(log):
            return watch(_fit_of_error((dropped + 2 * log.fval[-1]) / squares)) or has_ended(log)

        with mock.patch.object(OptimizationProgressLogger, "check_termination", check):
            return pytensorlab.cpd_nls(tensor, start, options)

    quiet = pytensorlab.CPDNlsOptions(display=0)
    return pytensorlab.cpd(x, rank, optimization=optimization, optimization_options=quiet, print_steps=False, **options)


def _printing(clock, function, *arguments, **options):
    with contextlib.redirect_stdout(clock):
        function(*arguments, stoptol=1e-11, maxiters=_MANY, printitn=1, **options)


def cp_contenders(x, tensor, rank):
    squares = squared_norm(x)

    def parafac(clock, **options):
        def callback(model, error=1.0):
            clock.report(1 - float(error))

        decomposition.parafac(x, rank, _MANY, tol=1e-11, return_errors=True, callback=callback, **options)

    contenders = {
        "pyTensorlab cpd": lambda clock: watched_cpd(x, rank, squares, clock.report),
        "pyttb": lambda clock: _printing(clock, pyttb.cp_als, tensor, rank),
        "TensorLy": partial(parafac, init="random"),
        "TensorLy, line search": partial(parafac, init="random", linesearch=True),
    }
    if x.size < 10**7:  # On larger arrays these starts alone take longer than the others' whole runs.
        contenders |= {
            "TensorLy, svd": partial(parafac, init="svd"),
            "TensorLy, svd, line search": partial(parafac, init="svd", linesearch=True),
        }
        if rank <= min(x.shape):  # This start needs that many singular vectors in every mode.
            contenders["pyttb, nvecs"] = lambda clock: _printing(clock, pyttb.cp_als, tensor, rank, init="nvecs")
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
    """The fastest peer's seconds and name, and every contender's trace. Each is cut off at the best time so far.

    If none arrives, the time is `patience`. A contender that raises an exception is named beside the winner, and if
    there is then no winner, the time is NaN.
    """
    best, winner, traces, failures = patience, None, {}, {}
    for name, contender in contenders.items():
        times = []
        for seed in range(repeats):
            np.random.seed(seed)
            pytensorlab.set_rng(seed)
            clock = Clock(x, target)
            times.append(clock.run(contender, patience if to_the_end else best + 0.01))
            traces[name] = clock.trace
            if clock.failure:
                failures[name] = clock.failure
        if (taken := float(np.median(times))) < best:
            best, winner = taken, name
    for name, failure in failures.items():
        print(f"{name} failed: {failure!r}", file=sys.stderr)
    label = "; ".join([winner or "none in time", *(f"{name} FAILED" for name in failures)])
    return nan if failures and not winner else best, label, traces
