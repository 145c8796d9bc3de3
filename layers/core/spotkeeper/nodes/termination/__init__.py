"""The termination controller: departures become drain requests on Nodes, and progress goes back."""
