"""The parts of an experiment. Each is a generator of measurements, plots and notes."""
