"""Requests of an audit log: routing, queue time and work estimates. Pure."""
