"""Step sizes that the user chose, and what to say when they are too long."""

from dataclasses import dataclass

import numpy as np

from streamreg.block import Floats


class DivergenceError(ValueError, ArithmeticError):
    """The steps made the loss grow without bound. The model is as it was before the call."""


@dataclass(frozen=True)
class Schedule:
    """Step t, counted from 1, has the size pace · rate / t**power."""

    rate: float
    power: float = 0.0
    pace: float = 1.0

    def rates(self, taken: int, count: int) -> Floats:
        """The sizes of the next `count` steps, after `taken` others."""
        if not self.power:
            return np.full(count, self.pace * self.rate)
        return self.pace * self.rate / np.arange(taken + 1.0, taken + count + 1) ** self.power

    def diverged(self, stable_below: float | None = None) -> DivergenceError:
        limit = f" (it must be below {stable_below:.3g})" if stable_below else ""
        return DivergenceError(
            f"the loss grows without bound with learning_rate={self.rate:g}. "
            f'Pass learning_rate="auto", or a smaller number{limit}, or centre and scale the features.'
        )
