"""Loads that run with and without protection on one control plane, and the harness that compares the two."""
