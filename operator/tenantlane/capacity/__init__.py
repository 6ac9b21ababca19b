"""API server usage and lane sizing, from audit logs. Pure."""
