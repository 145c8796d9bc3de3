"""A local cloud and cluster that run the real stack. Never part of the Lambda layer."""
