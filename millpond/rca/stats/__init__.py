"""The statistics, as functions over NumPy arrays whose rows are parts in order of time."""
