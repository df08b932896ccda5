"""One call: its limits, attempts, states and verdicts. No I/O, and no thread of its own."""
