"""Connecting, checking, watching and drilling a deployed stack. For the command line only."""
