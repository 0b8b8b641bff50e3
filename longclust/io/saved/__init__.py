"""Results in NetCDF files. docs/saving.md describes the format."""

from longclust.io.saved.api import load, save

__all__ = ["load", "save"]
