"""Pods off a node, with nothing but a Kubernetes API server. `run` is the way in."""
