"""Compute admission results and findings from a snapshot. No I/O."""
