"""PyTorch building blocks that learners and models share."""
