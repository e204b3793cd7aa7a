"""Networks: classifiers and U-Nets."""
