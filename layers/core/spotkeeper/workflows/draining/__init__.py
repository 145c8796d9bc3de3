"""The parts of the drain engine. `workflows.drain` is the way in."""
