"""Diagnoses the cause of an incident from a window of samples. Pure."""
