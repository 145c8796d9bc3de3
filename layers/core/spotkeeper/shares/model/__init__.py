"""A share, and the pods that it is counted in."""
