"""From a saturated e-graph to the cheapest plan for a device.

The names in `__all__` are what a cost model of your own needs. The rest is private.
"""

from eqsat.extract._targets import analytic
from eqsat.extract.gpu.device import Device
from eqsat.extract.gpu.features import Features
from eqsat.extract.target import CostModel

__all__ = ["CostModel", "Device", "Features", "analytic"]
