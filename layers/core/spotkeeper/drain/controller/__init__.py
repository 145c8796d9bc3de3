"""The loop that carries out the decisions, for every marked node of a cluster."""
