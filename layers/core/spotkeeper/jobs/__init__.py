"""One file for each thing that a function is started to do."""
