"""The page and the JSON API of `stairwise serve`."""
