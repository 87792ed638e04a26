"""An open-loop load test of the path from a meter's frame to a stored total."""
