"""Run it: rackgym evaluate --env grid-v0 --policy examples/grid_policy.py:Thermostat ofo"""


class Thermostat:
    """Halves every batch near the bottom of the band, and doubles it when there is room."""

    def decide(self, view):
        margin_pu = view.voltages_pu.min() - view.band_pu[0]
        factor = 0.5 if margin_pu < 0.001 else 2 if margin_pu > 0.005 else 1
        return [min(max(int(factor * model.batch), 8), 256) for model in view.models]
