"""Systems, the integrator that runs them, and their linearizations."""
