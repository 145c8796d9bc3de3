"""A per-node agent for clusters that cannot use the stack: it reads its own machine's spot notice."""
