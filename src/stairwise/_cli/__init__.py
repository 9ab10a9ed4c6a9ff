"""The command line: the only part of stairwise that prints."""
