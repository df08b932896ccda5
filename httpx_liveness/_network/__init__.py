"""Connections that any thread can end safely, and the pool that lends each to one call.

A *wire* is the network under one httpcore connection, and raises the stock transport's errors:

- `sync_wire.py` owns its socket, and `asyncio_wire.py` sits on the loop's transport. Both run TLS
  in memory, by `tls.py`.
- `sync_backend_wire.py` and `async_backend_wire.py` wrap httpcore's backend, with its own TLS. They
  serve trio, and programs in which `patched.py` finds that connecting has been patched.

Another thread ends a wire only by shutting its socket down. `guarded_socket.py` and `async_wire.py`
say how. uvloop's `close()` is the one gap in that rule, since it releases descriptors without
notice. Only a second descriptor for each connection would close the gap.

Before the headers there may be no socket yet, so an abort also uses a mailbox in sync code, and a
cancel scope in async code. A forked child never shuts anything down, since that would end the
parent's stream too.
"""
