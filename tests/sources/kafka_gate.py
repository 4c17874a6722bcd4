"""TLS and SASL in front of the mock cluster, which has neither."""

import asyncio
import contextlib
import ssl
import struct
import threading
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HANDSHAKE, API_VERSIONS, AUTHENTICATE = 17, 18, 36
AUTHENTICATION_FAILED = 58


def write_certificate(path):
    """A self-signed certificate for localhost, with its key in the same file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


class Gate:
    """It wants a client certificate, and then a login that `accepts` likes."""

    def __init__(self, topic, certificate, accepts):
        self._broker, self._accepts = topic.address.split(":"), accepts
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate)
        self._tls.load_verify_locations(certificate)
        self._tls.verify_mode = ssl.CERT_REQUIRED
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)))
        self._thread.start()
        ready.wait()
        topic.advertise("localhost", self.port)

    def close(self):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _serve(self, ready):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, "127.0.0.1", ssl=self._tls)
        self.port = server.sockets[0].getsockname()[1]
        ready.set()
        await self._closing.wait()
        server.close()

    async def _connect(self, client, to_client):
        broker, to_broker = await asyncio.open_connection(*self._broker)
        is_known = False
        with (
            contextlib.closing(to_client),
            contextlib.closing(to_broker),
            contextlib.suppress(EOFError, OSError, asyncio.CancelledError),
        ):
            while True:
                request = await _read(client)
                api, _, correlation, name_length = struct.unpack_from(">hh4sh", request)
                body = request[10 + name_length :]
                if api == HANDSHAKE:
                    reply = correlation + struct.pack(">hi", 0, 1) + body
                elif api == AUTHENTICATE:
                    is_known = self._accepts(body[4:])
                    code = 0 if is_known else AUTHENTICATION_FAILED
                    reply = correlation + struct.pack(">hhi", code, 0, 0)
                elif is_known or api == API_VERSIONS:
                    _write(to_broker, request)
                    reply = await _read(broker)
                else:
                    return
                _write(to_client, _with_sasl(reply) if api == API_VERSIONS else reply)


def _with_sasl(reply):
    (count,) = struct.unpack_from(">i", reply, 6)
    end = 10 + 6 * count
    added = struct.pack(">6h", HANDSHAKE, 1, 1, AUTHENTICATE, 0, 0)
    return reply[:6] + struct.pack(">i", count + 2) + reply[10:end] + added + reply[end:]


async def _read(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def _write(writer, frame):
    writer.write(len(frame).to_bytes(4) + frame)
