"""Source families and the perturbations that they build."""
