"""Connections that any thread can end safely, and the pool that lends each to one call."""
