"""A seeded soak: calls over TLS from threads and tasks, under every kind of interference.

Faults, aborts, closes from other threads and cancellations strike at random. The process forks
again and again, and opens canary files all the while, which a write to a stale descriptor would
change. `trial.SCENARIOS` lists the calls, of which four kinds need a word:

- Hedged calls. Either attempt wins, one fails, both answer at the same instant, or both hang.
- Calls that are closed at `[DONE]`, as SDKs close them. The server then ends the body at once or
  late, sends more, never ends it, or resets the connection, while pools fill and transports close.
- Calls whose attempts fail. With default settings the caller must see that. Under each value of
  `rescue_until` a later attempt succeeds, or all fail until `max_attempts` is spent, or the request
  may not be sent twice. One hold and one back-off wait across each fork.
- Calls that share a rate limit, in `trial.BATCH`. Threads and tasks send them faster than the
  server allows, so they wait in one queue, where aborts, cancellations and forks find them.

Some healthy streams last more than twice their stall limit. On a loaded machine the server itself
can fall behind, and then a stall is the right verdict. So both ends time each gap, and a stall
counts as a healthy call killed unless the reader may have waited the whole limit and the server
took over half of it between two frames. Graces are counted in ticks of a timer, which leaves out
the time for which a process is starved of CPU.
"""
