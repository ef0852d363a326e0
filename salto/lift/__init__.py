"""The lifted linear model: its contracts, training, adjoint and file format."""
