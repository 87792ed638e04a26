"""The whole system on one machine: the deployed cores, a real broker and a simulated clock."""
