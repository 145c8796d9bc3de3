"""The one place where machines meet Nodes."""
