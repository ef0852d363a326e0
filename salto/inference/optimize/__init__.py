"""Least-squares search for the modes of a batch of cases."""
