"""The way of a memo, and the daemon that drives it. The only place that wires parts together."""
