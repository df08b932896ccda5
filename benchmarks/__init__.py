"""Measurements that anybody can repeat. docs/benchmarks.md has the commands and the figures."""
