"""Each check and each fix that nodemend has, and how to take it out from outside the product."""

from tests.simulation.planted import endless_repairs, safety, wrong_repairs
from tests.simulation.planted.plant import PLANTS

__all__ = ["PLANTS", "endless_repairs", "safety", "wrong_repairs"]
