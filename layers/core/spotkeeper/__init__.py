"""Makes spot nodes safe for Kubernetes."""
