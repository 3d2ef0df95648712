"""The server's certificate for REST and gRPC, which is read again whenever its files are renewed.

Each new connection gets the latest good pair, and open ones go on. A renewal that is half written,
or whose key does not match, is logged, and the old pair stays.
"""

import asyncio
import logging
import os
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from seqserve.contract.errors import StartError

log = logging.getLogger(__name__)

RENEWAL_POLL_SECONDS = 1


@dataclass(frozen=True)
class _KeyPair:
    chain_pem: bytes
    key_pem: bytes


class Certificate:
    """A certificate chain and its private key, in PEM files."""

    def __init__(self, certificate_file: str, key_file: str) -> None:
        """Raises StartError if the files cannot be used."""
        self._files = {"tls_certificate": certificate_file, "tls_key": key_file}
        self._pair = self._read()
        self.context = _server_context(self._pair)  # for the next REST connection

    def grpc_credentials(self) -> grpc.ServerCredentials:
        """Return credentials that ask for the latest pair at each connection."""

        def configuration() -> grpc.ServerCertificateConfiguration:
            pair = self._pair
            return grpc.ssl_server_certificate_configuration([(pair.key_pem, pair.chain_pem)])

        return grpc.dynamic_ssl_server_credentials(configuration(), configuration)

    async def follow_renewals(self) -> None:
        """Take up each renewal, until cancelled."""
        last_problem = ""
        while True:
            await asyncio.sleep(RENEWAL_POLL_SECONDS)
            try:
                await asyncio.to_thread(self._renew)
                last_problem = ""
            except StartError as error:
                if str(error) != last_problem:
                    log.error("The certificate was not renewed, so the old one serves. %s", error)
                last_problem = str(error)

    def _renew(self) -> None:
        pair = self._read()
        if pair != self._pair:
            self.context, self._pair = _server_context(pair), pair
            log.info("Renewed the certificate.")

    def _read(self) -> _KeyPair:
        contents = []
        for setting, name in self._files.items():
            try:
                contents.append(Path(name).expanduser().read_bytes())
            except OSError as error:
                raise StartError(f"Cannot read {setting} {name}: {error.strerror}") from None
        return _KeyPair(*contents)


def _server_context(pair: _KeyPair) -> ssl.SSLContext:
    """Return a context with this pair. Raises StartError if the two do not belong together."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # OpenSSL reads only from a path. A file in memory gives it the very bytes that gRPC gets.
    with open(os.memfd_create("tls"), "wb") as file:
        file.write(pair.chain_pem + b"\n" + pair.key_pem)
        file.flush()
        try:
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=b"")
        except ssl.SSLError as error:
            problem = "should be a PEM certificate, and its PEM key with no password"
            if "MISMATCH" in str(error.reason):
                problem = "do not belong together: the key is another certificate's"
            raise StartError(f"tls_certificate and tls_key {problem}") from None
    return context
