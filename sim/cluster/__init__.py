"""GPU-sharing cluster placement, after Weng et al., "Beware of Fragmentation" (ATC 2023)."""
