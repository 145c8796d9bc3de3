"""Kubernetes objects, parsed and cut down to what spotkeeper reads."""
