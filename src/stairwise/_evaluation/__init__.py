"""Score predictions against a cohort, however the predictions were made."""
