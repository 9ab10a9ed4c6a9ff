"""Networks that turn one kind of input into features."""
