"""What a share reads from, and writes to, the API server."""
