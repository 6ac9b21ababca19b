"""Adaptive limits: samples and state in, new limits out. Pure."""
