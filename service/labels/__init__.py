"""Axis names, coordinates and units, as a layer above the ops, which know only positions. Start at `applying.py`."""
