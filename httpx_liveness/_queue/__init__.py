"""Calls that share a rate limit, or an outage, wait together.

`window.py` has the pace, `line.py` the order and the giving up, and `resends.py` the resends that
follow timeouts. Those are pure. `keeper.py` gives them a lock and a clock, and `place.py` is what
the rest of the package uses.
"""
