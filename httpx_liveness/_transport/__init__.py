"""The transports: thin sync and async shells around one core, for httpx and httpx2 alike."""
