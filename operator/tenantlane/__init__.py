"""An operator and CLI for Kubernetes API Priority and Fairness."""

__version__ = "0.3.0"
