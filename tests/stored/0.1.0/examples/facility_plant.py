"""A toy cooling plant as an FMU, to show how one is attached. It needs pythonfmu to build.

pythonfmu build -f examples/facility_plant.py
rackgym simulate --env facility-v0 --workload benchmark \\
    --fmu ToyPlant.fmu --fmu-map examples/facility_plant.toml
"""

import math

from pythonfmu import Fmi2Causality, Fmi2Slave, Real


class ToyPlant(Fmi2Slave):
    """Its supply follows the wet-bulb with a lag of 60 s, and it draws 4 % of the heat."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.heat_w, self.wet_bulb_k, self.supply_c, self.power_w = 0.0, 290.0, 20.0, 0.0
        for name in ("heat_w", "wet_bulb_k"):
            self.register_variable(Real(name, causality=Fmi2Causality.input))
        for name in ("supply_c", "power_w"):
            self.register_variable(Real(name, causality=Fmi2Causality.output))

    def do_step(self, current_time, step_size):
        target_c = self.wet_bulb_k - 273.15 + 5
        self.supply_c += (target_c - self.supply_c) * (1 - math.exp(-step_size / 60))
        self.power_w = 0.04 * self.heat_w
        return True
