"""Explanations of single cases: their numbers, their HTML, and the folder of `explain`."""
