"""Why a run's methods forget, and what they cost."""

from cljax.diagnostics.folder import diagnose

__all__ = ["diagnose"]
