import asyncio

import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect, listen

import msdmine.engine.dask_executor  # noqa: F401  The import installs the workaround.


async def exchange_after_peer_reset():
    """Lose one of two TLS connections of this thread, then send a message on the other."""
    security = Security.temporary()
    server_comms = asyncio.Queue()
    listen_options = security.get_listen_args("scheduler")
    async with listen("tls://127.0.0.1:0", server_comms.put, **listen_options) as listener:
        pairs = []
        for _ in range(2):
            comm = await connect(listener.contact_address, **security.get_connection_args("client"))
            pairs.append((comm, await server_comms.get()))
        (healthy_client, healthy_server), (lost_client, lost_server) = pairs
        try:
            lost_server.abort()
            # No write suspends, so one fails in send() before the event loop reads the EOF.
            with pytest.raises(CommClosedError):
                for _ in range(10_000):
                    await lost_client.write("request")
            pending_read = asyncio.create_task(healthy_client.read())
            await asyncio.sleep(0)  # The read finds no data, which consults the error queue.
            await healthy_server.write("reply")
            return await pending_read
        finally:
            for comm in (healthy_client, healthy_server, lost_client):
                comm.abort()


def test_reset_connection_does_not_break_other_tls_connections():
    assert asyncio.run(exchange_after_peer_reset()) == "reply"
