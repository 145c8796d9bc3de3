"""A pool and its parts, as frozen values. Times are seconds since the epoch."""
