"""A real Kubernetes control plane on loopback. Only the kubelet is played."""
