"""Events on their way to the logger, the ledger and `on_event`."""
