"""A trained model at work: scoring waveforms, and exporting it."""
