"""The two training loops: stacked small heads, and a whole network."""
