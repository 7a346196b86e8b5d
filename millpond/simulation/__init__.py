"""A simulated plant with planted faults, for the demo, tests and benchmarks."""
