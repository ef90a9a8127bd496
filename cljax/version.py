"""The versions that a run or an export records."""

from importlib.metadata import version

# Here rather than in the metadata, which a source tree on `PYTHONPATH` does not have.
__version__ = "0.2.0"


def versions(*packages: str) -> dict[str, str]:
    """cljax's own, and those of some installed packages."""
    return {"cljax": __version__} | {package: version(package) for package in packages}
