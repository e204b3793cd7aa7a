"""Networks: classifiers, U-Nets and text encoders."""
