"""Threads, greenlets, event loops, forks and clocks, as the rest of the package may use them."""
