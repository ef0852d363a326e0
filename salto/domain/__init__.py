"""Spatial domains, their axes and their symmetries."""
