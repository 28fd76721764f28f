"""Stagewise beside its peers: `python -m stagewise.tools.bench`."""
