"""Machines: replacing them, and holding a pool's ratio. Nothing here knows of Kubernetes."""
