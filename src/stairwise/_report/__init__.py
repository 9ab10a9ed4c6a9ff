"""The report and the model card. Both read saved results only."""
