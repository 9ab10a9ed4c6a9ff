"""Table columns."""
