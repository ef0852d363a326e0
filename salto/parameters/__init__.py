"""The parameter layout, priors and label switching."""
