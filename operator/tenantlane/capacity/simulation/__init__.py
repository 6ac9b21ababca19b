"""Replays requests through a model of the priority levels. Pure."""
