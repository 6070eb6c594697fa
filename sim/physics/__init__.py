"""What several domains share of a site: its servers' power, its cooling and its feeder."""
