"""A workload's share of pods on spot: placed by `admit`, and held by `reconciler`."""
