"""Settings and presets, one run, the run store, and sweeps."""
