"""What `python -m httpx_liveness` runs."""
