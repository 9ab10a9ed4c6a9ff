"""A study: its folder, its jobs and its results."""
