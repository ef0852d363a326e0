"""Interpolation tables of the responses of one and two sources."""
