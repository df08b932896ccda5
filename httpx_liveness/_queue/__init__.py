"""Calls that share a rate limit, or an outage, wait together."""
