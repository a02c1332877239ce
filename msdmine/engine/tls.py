"""Workaround for CPython issue 148594: one dead TLS connection breaks others in its thread.

A read or write that fails in a system call leaves an entry in OpenSSL's per-thread error queue.
`ssl` does not clear the queue, so the next read that would block, on any connection of that thread,
raises the stale error. Dask serves all of a process's connections on one thread, so a worker that
exits can disconnect the client from the scheduler.

To apply it from the start of a process: `dask scheduler --preload msdmine.engine.tls`.
"""

import ssl
from contextlib import suppress
from typing import Any

from tornado.iostream import BaseIOStream, SSLIOStream


def install_tls_workaround() -> None:
    """Clear the error queue whenever a Tornado TLS stream closes in this process. Idempotent."""
    SSLIOStream.close = _close_stream  # type: ignore[method-assign]


def dask_setup(server: object) -> None:
    """Entry point of Dask's `--preload` option."""
    install_tls_workaround()


def _close_stream(self: BaseIOStream, exc_info: Any = False) -> None:
    try:
        BaseIOStream.close(self, exc_info)
    finally:
        _clear_error_queue()


def _clear_error_queue() -> None:
    # `ssl` does not expose ERR_clear_error(), but calls it when it rejects a cipher list.
    # ctypes cannot reach the function in interpreters that link OpenSSL statically.
    with suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
