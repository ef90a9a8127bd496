"""Training into a run folder: planning, checking, sizing and updating."""
