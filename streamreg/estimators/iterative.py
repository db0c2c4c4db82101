"""What the iterative estimators share: their parameters, their start, their loop and their report."""

import hashlib
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from streamreg.block import Floats
from streamreg.design.coding import Coding
from streamreg.errors import DataError, warn
from streamreg.passes.lanes import Swept
from streamreg.solvers.conjugate import Search
from streamreg.solvers.descent import Iterate
from streamreg.solvers.products import Product
from streamreg.solvers.schedule import Schedule
from streamreg.solvers.sketch import Sketch
from streamreg.store.journal import Journal, allow_records

S = TypeVar("S")


class Start(NamedTuple):
    """The user's `coef_init` and `intercept_init`."""

    coef: Any = None
    intercept: Any = None

    def digest(self) -> str:
        given = (np.asarray(() if part is None else part, float).tobytes() for part in self)
        return hashlib.sha256(b"|".join(given)).hexdigest()

    def checked(self, coding: Coding) -> tuple[Floats, Floats]:
        """The coefficients (targets × features) and the intercepts to start from."""
        shape = len(coding.layout.targets), coding.layout.size
        coef = np.zeros(shape) if self.coef is None else np.atleast_2d(np.array(self.coef, float))
        intercept = np.ravel(np.array(0 if self.intercept is None else self.intercept, float))
        if coef.shape != shape or not np.isfinite(coef).all():
            wanted = shape[1:] if coding.design.flat_target else shape
            raise DataError(f"coef_init must be finite numbers of shape {wanted}, and has shape {np.shape(self.coef)}.")
        if len(intercept) not in (1, shape[0]) or not np.isfinite(intercept).all():
            raise DataError("intercept_init must be one finite number, or one for each target.")
        if intercept.any() and not coding.intercept:
            raise DataError("intercept_init is given, but the model has no intercept.")
        return coef, np.full(shape[0], intercept)


class Solver(Protocol[S]):
    def step(self, state: S, /) -> S: ...

    def finished(self, state: S, /) -> bool: ...

    def loss(self, state: S, /) -> float: ...


class Course(NamedTuple):
    """A solver's state, and the loss after each iteration that led to it."""

    state: Any
    losses: list[float]


class Reached(NamedTuple):
    """Where an iterative fit ended."""

    coef: Floats  # features × targets
    intercept: Floats
    losses: list[float]
    converged: bool

    def results(self) -> dict[str, Any]:
        losses = np.array(self.losses)
        return {"n_iter_": len(losses), "converged_": self.converged, "loss_history_": losses}

    def warn_if_short(self, model: Any, remedy: str = "Raise max_iter") -> None:
        if not self.converged and model.tol is not None:
            count = len(self.losses)
            warn(
                f"{type(model).__name__} did not converge: it stopped short of tol={model.tol:g} after {count:,} "
                f"iteration{'s' * (count != 1)}. {remedy}, or pass tol=None to accept this.",
                ConvergenceWarning,
            )


allow_records(Course, Iterate, Product, Search, Sketch, Swept)


def run(solver: Solver[S], begin: Callable[[], Course], max_iter: int, journal: Journal) -> tuple[S, list[float], bool]:
    """Iterate, from where the journal left off. Returns the last state, the losses, and whether it converged."""
    state, losses = journal.once("course", begin)
    while not (converged := bool(losses) and solver.finished(state)) and len(losses) < max_iter:
        state = solver.step(state)
        state, losses = journal.write("course", Course(state, [*losses, solver.loss(state)]))
    return state, losses, converged


def require_number(name: str, value: Any, least: float = 0, whole: bool = False, also: str = "") -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not is_number or not least <= value < np.inf:
        kind = f"a whole number from {least}" if whole else "a positive number" if least else "a number from 0"
        raise ValueError(f"{name} must be {also and f'{also} or '}{kind}, not {value!r}.")


def check_stopping(max_iter: Any, tol: Any) -> None:
    require_number("max_iter", max_iter, 1, whole=True)
    if tol is not None:
        require_number("tol", tol, also="None")


def schedule_of(learning_rate: Any, schedule: str, power_t: Any, names: Sequence[str]) -> Schedule | None:
    """The user's step sizes, or None where they are left to the solver."""
    if schedule not in names:
        raise ValueError(f"schedule must be one of {list(names)}, not {schedule!r}.")
    require_number("power_t", power_t)
    if isinstance(learning_rate, str) and learning_rate == "auto":
        if schedule != "constant":
            raise ValueError(f'schedule={schedule!r} needs a number for learning_rate: "auto" sizes each step itself.')
        return None
    require_number("learning_rate", learning_rate, np.finfo(float).smallest_normal, also='"auto"')
    return Schedule(float(learning_rate), float(power_t) * (schedule == "invscaling"))
