"""SGD beside scikit-learn and Vowpal Wabbit, and a table too wide for the sums."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import stochastic
from benchmarks.datasets import TALL
from benchmarks.harness import Case, Clock, Contender, Data, Floats
from benchmarks.skewed import SKEWED

_PLAIN_LOOP = "scikit-learn partial_fit"
_SQUARE, _CHUNK, _SQUARE_PENALTY = 20_000, 1000, 1.0


def _one_epoch(data: Data) -> Case:
    """The error is the squared error of the slopes, as a multiple of what the exact fit's is expected to be."""
    table = TALL.scaled(data)
    path, exact = table.parquet(data), table.reference(data)[0, 1:]
    tuned = {"learning_rate": "constant", "eta0": 0.01, "average": table.rows // 100}
    contenders = [
        Contender("streamreg", partial(stochastic.our_epoch, path), "streamreg", versus=_PLAIN_LOOP),
        Contender(_PLAIN_LOOP, partial(stochastic.scikit_epoch, {}, path)),
        Contender("scikit-learn, centred and averaged", partial(stochastic.scikit_epoch, tuned, path)),
    ]
    # The exact fit is efficient, so a distance from it adds to its own error, which is columns / rows here.
    return Case(contenders, lambda fit: 1 + np.sum((fit[0, 1:] - exact) ** 2) * table.rows / table.columns, [path], 3)


def _sparse(full_size_penalty: float, scikit: dict[str, object], vowpal: tuple[str, int], data: Data) -> Case:
    """The error is the objective's excess over the best. A smaller table keeps rows × penalty."""
    table = SKEWED.scaled(data)
    penalty = full_size_penalty * SKEWED.rows / table.rows
    job = table.path(data), penalty, table.best_objective(data, penalty)
    options, epochs = vowpal
    options = options.format(l2=2 * penalty)
    contenders = [
        Contender("streamreg", partial(stochastic.our_sparse, *job), "streamreg"),
        Contender("scikit-learn", partial(stochastic.scikit_sparse, scikit, *job)),
    ]
    if cache := table.vowpal_cache(data):
        contenders.append(Contender("Vowpal Wabbit", partial(stochastic.vowpal_sparse, options, epochs, cache, *job)))
    return Case(contenders, float, [job[0]], stochastic.WITHIN)


def _write_square(size: int, path: Path) -> None:
    import zarr

    rng, group = np.random.default_rng(0), zarr.create_group(path)
    x = group.create_array("X", shape=(size, size), chunks=(_CHUNK, _CHUNK), dtype=float)
    coef, y = rng.standard_normal(size), rng.standard_normal(size)
    for first in range(0, size, _CHUNK):
        x[first : first + _CHUNK] = rows = rng.normal(3, 1, (min(_CHUNK, size - first), size))
        y[first : first + _CHUNK] += rows @ coef
    group.create_array("y", data=y)


def _fit_square(path: Path, clock: Clock) -> Floats:
    from streamreg import Ridge

    model = clock.time(lambda: Ridge(lam=_SQUARE_PENALTY, tol=1e-7).fit(str(path), "y"))
    clock.note = f"{model.n_iter_ + 1} passes"
    return np.append(model.intercept_, model.coef_)


def _distance_bound(path: Path, fit: Floats) -> float:
    """‖∇‖ / 2λ is at least the distance to the minimiser."""
    import zarr

    x, y, coef = zarr.open_array(path / "X"), zarr.open_array(path / "y")[:], fit[1:]
    gradient = _SQUARE_PENALTY * coef
    for first in range(0, len(y), _CHUNK):
        rows = x[first : first + _CHUNK]
        gradient = gradient + rows.T @ (rows @ coef + fit[0] - y[first : first + _CHUNK]) / len(y)
    return float(np.linalg.norm(gradient) / _SQUARE_PENALTY / np.linalg.norm(coef))


def _square(data: Data) -> Case:
    size = max(100, round(_SQUARE * data.scale**0.5))
    path = data.cached(f"square-{size}.zarr", partial(_write_square, size))
    contenders = [Contender("streamreg", partial(_fit_square, path), "streamreg")]
    return Case(contenders, partial(_distance_bound, path), [path], repeats=1)


CASES = {
    "one epoch, 8M × 32": _one_epoch,
    "sparse 2M × 1M, alpha 1e-4": partial(
        _sparse,
        1e-4,
        {"eta0": 0.1, "shuffle": False},
        ("--sgd -l 0.005 --power_t 0 --decay_learning_rate 0.3 --l2 {l2}", 2),
    ),
    "sparse 2M × 1M, alpha 1e-6": partial(
        _sparse, 1e-6, {"learning_rate": "constant", "eta0": 0.03, "average": 6}, ("--adaptive -l 0.3", 8)
    ),
    "zarr, 20,000 × 20,000": _square,
}
