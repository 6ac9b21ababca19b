"""Samples of an API server: their types, parsers and derived statistics. Pure."""
