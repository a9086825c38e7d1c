"""Adds TLS and SASL PLAIN to librdkafka's mock broker, which has neither: `PORT BROKER_PORT PEM PASSWORD`."""

import asyncio
import contextlib
import ssl
import struct
import sys

port, broker_port, pem, password = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4]
HANDSHAKE, VERSIONS, AUTHENTICATE = 17, 18, 36
AUTHENTICATION_FAILED = 58


async def read(stream: asyncio.StreamReader) -> bytes:
    return await stream.readexactly(int.from_bytes(await stream.readexactly(4), "big"))


def write(stream: asyncio.StreamWriter, frame: bytes) -> None:
    stream.write(struct.pack(">i", len(frame)) + frame)


def offer_sasl(reply: bytes, version: int) -> bytes:
    """Adds the two requests of SASL to a reply to ApiVersions."""
    if reply[4:6] != b"\0\0":
        return reply
    offers = [struct.pack(">hhh", HANDSHAKE, 0, 1), struct.pack(">hhh", AUTHENTICATE, 0, 0)]
    if version >= 3:
        return reply[:6] + bytes([reply[6] + 2]) + b"".join(offer + b"\0" for offer in offers) + reply[7:]
    return reply[:9] + bytes([reply[9] + 2]) + b"".join(offers) + reply[10:]


async def serve(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    replies, broker = await asyncio.open_connection("127.0.0.1", broker_port)
    is_known = False
    with contextlib.closing(client), contextlib.closing(broker), contextlib.suppress(EOFError, OSError):
        while True:
            request = await read(requests)
            kind, version = struct.unpack(">hh", request[:4])
            if kind == HANDSHAKE:
                write(client, request[4:8] + struct.pack(">hih", 0, 1, 5) + b"PLAIN")
            elif kind == AUTHENTICATE:
                is_known = request.endswith(f"\0app\0{password}".encode())
                write(client, request[4:8] + struct.pack(">hhi", 0 if is_known else AUTHENTICATION_FAILED, -1, 0))
            elif kind == VERSIONS or is_known:
                write(broker, request)
                reply = await read(replies)
                # Clients go on to the address that the broker gives for itself.
                own, front = (b"127.0.0.1" + struct.pack(">i", number) for number in (broker_port, port))
                write(client, offer_sasl(reply, version) if kind == VERSIONS else reply.replace(own, front))
            else:
                return


async def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    await (await asyncio.start_server(serve, "127.0.0.1", port, ssl=context)).serve_forever()


asyncio.run(main())
