"""Makes one API server look like many: under /NAME it shows only the Nodes labelled cluster=NAME.

Lists come from the server's cache, or each would read every cluster's Nodes from etcd.
Arguments: port, upstream port, certificate, key, CA.
"""

import asyncio
import ssl
import sys
from contextlib import closing, suppress


def narrowed(head):
    method, target, rest = head.split(b" ", 2)
    _, cluster, path = target.split(b"/", 2)
    if path.startswith(b"api/v1/nodes?"):
        path += b"&labelSelector=cluster%3D" + cluster + (b"" if b"watch=true" in path else b"&resourceVersion=0")
    return b" ".join((method, b"/" + path, rest))


async def carry(read, writer, change=bytes):
    with suppress(OSError, EOFError), closing(writer):
        while data := await read():
            writer.write(change(data))
            await writer.drain()


async def main(port, upstream, certificate, key, ca):
    serving, calling = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile=ca)
    for context in (serving, calling):
        context.load_cert_chain(certificate, key)

    async def serve(requests, client):
        replies, server = await asyncio.open_connection("127.0.0.1", int(upstream), ssl=calling)
        await asyncio.gather(
            carry(lambda: requests.readuntil(b"\r\n\r\n"), server, narrowed),
            carry(lambda: replies.read(1 << 20), client),
        )

    await (await asyncio.start_server(serve, "127.0.0.1", int(port), ssl=serving, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
