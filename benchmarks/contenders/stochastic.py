"""Stochastic gradient descent: streamreg with default steps, and its peers with the best of a search over theirs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Clock, Floats
from benchmarks.reference import coefficients
from benchmarks.skewed import BITS, load, objective

WITHIN = 0.05  # of the best objective


def our_epoch(path: Path, clock: Clock) -> Floats:
    from streamreg import SGDRegressor

    return coefficients(clock.time(lambda: SGDRegressor(max_iter=1, tol=None).fit(str(path), "y")))


def scikit_epoch(options: dict[str, Any], path: Path, clock: Clock) -> Floats:
    """A `partial_fit` for each file, which polars decodes on all cores."""
    import polars as pl
    import sklearn
    from sklearn.linear_model import SGDRegressor

    sklearn.set_config(assume_finite=True)

    def epoch() -> Floats:
        model, means = SGDRegressor(penalty=None, shuffle=False, **options), None
        for file in sorted(path.iterdir()):
            frame = pl.read_parquet(file)
            x, y = frame.drop("y").to_numpy(order="c", writable=True), frame["y"].to_numpy(writable=True)
            if options:  # the tuned steps need centred features
                means = means or (x.mean(axis=0), y.mean())
                x -= means[0]
                y -= means[1]
            model.partial_fit(x, y)
        return coefficients(model)

    return clock.time(epoch)


def _fewest_epochs(reaches: Callable[[int], bool], most: int, clock: Clock) -> int:
    """Searched for outside the clock, so that nobody pays for a stopping rule."""
    epochs = 1
    while not reaches(epochs) and epochs < most:
        epochs += 1 + epochs // 8
    clock.note = f"{epochs} epoch{'s' * (epochs > 1)}"
    return epochs


def _excess(x: Any, y: Floats, penalty: float, best: float, model: Any) -> float:
    return objective(x, y, penalty, coefficients(model)[0]) / best - 1


def our_sparse(path: Path, penalty: float, best: float, clock: Clock) -> float:
    from streamreg import SGDRegressor

    x, y = load(path)
    excess = partial(_excess, x, y, penalty, best)

    def fit(epochs: int) -> Any:
        return SGDRegressor(penalty, max_iter=epochs, tol=None).fit(x, y)

    epochs = _fewest_epochs(lambda epochs: excess(fit(epochs)) <= WITHIN, 20, clock)
    return excess(clock.time(partial(fit, epochs)))


def scikit_sparse(options: dict[str, Any], path: Path, penalty: float, best: float, clock: Clock) -> float:
    import sklearn
    from sklearn.linear_model import SGDRegressor

    sklearn.set_config(assume_finite=True)
    x, y = load(path)
    excess = partial(_excess, x, y, penalty, best)
    average = options.get("average", 0) * len(y) or False  # given in epochs

    def make() -> Any:
        # A seed would shuffle every epoch alike.
        return SGDRegressor(alpha=penalty, random_state=np.random.RandomState(0), **options | {"average": average})

    def train(model: Any, epochs: int) -> Any:
        while getattr(model, "t_", 1) <= epochs * len(y):
            model.partial_fit(x, y)
        return model

    growing = make()
    epochs = _fewest_epochs(lambda epochs: excess(train(growing, epochs)) <= WITHIN, 30, clock)
    return excess(clock.time(lambda: train(make(), epochs)))


def vowpal_sparse(
    options: str, epochs: int, cache: Path, path: Path, penalty: float, best: float, clock: Clock
) -> float:
    """From its binary cache, which was made beforehand. Writing the model is outside the clock."""
    import vowpalwabbit

    x, y = load(path)
    model = clock.scratch / "model.txt"
    files = ["--cache_file", str(cache), "--readable_model", str(model), "--predict_only_model"]
    arguments = [*files, *f"-b {BITS} --passes {epochs} --holdout_off --quiet {options}".split()]
    clock.note = f"{epochs} epoch{'s' * (epochs > 1)}"
    clock.time(lambda: vowpalwabbit.Workspace(arg_list=arguments)).finish()
    weights = np.zeros(2**BITS)
    for slot, _, weight in (line.partition(":") for line in model.read_text().splitlines()):
        if slot.isdigit():
            weights[int(slot)] = float(weight)
    coef = weights[: x.shape[1]]
    return objective(x, y, penalty, np.append(np.mean(y - x @ coef), coef)) / best - 1
