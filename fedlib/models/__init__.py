"""Networks: classifiers and text encoders."""
