"""Fences and incident records: planning, policy and expiration. Pure."""
