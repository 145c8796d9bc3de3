"""What a drain reads from, and writes to, the API server."""
