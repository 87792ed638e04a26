"""Readings from files. Start at `reader.read_files`."""
