"""Reads and writes of cluster state, shared by the operator and the commands."""
