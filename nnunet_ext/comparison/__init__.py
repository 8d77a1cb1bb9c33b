"""Every trained model of a dataset against the baseline, on the same cases."""
