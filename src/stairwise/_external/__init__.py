"""Test a saved model on another site's labelled cases, or recalibrate it to them."""
