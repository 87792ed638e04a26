"""The hushgrid command, and the code that wires the roles together."""
