"""The cases of a study: their labels and groups, and how they are split."""
