"""Where readings come from: synthetic homes, files and real meters."""
