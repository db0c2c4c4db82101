"""What a suite is written with."""

from benchmarks.harness.case import Case, Contender, Floats, distance_from
from benchmarks.harness.clock import Clock
from benchmarks.harness.data import Data

__all__ = ["Case", "Clock", "Contender", "Data", "Floats", "distance_from"]
