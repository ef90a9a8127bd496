"""A published detector as a run's first task."""
