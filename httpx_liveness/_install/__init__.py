"""Guards the model calls of stock transports, wherever in the program they were made.

Every Python that `run` starts imports this, so it imports nothing.
"""
