"""Forward maps from events to anomalies, and the tables and emulators that wrap them."""
