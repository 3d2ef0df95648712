"""TLS on REST and gRPC, with certificates that are renewed while the server runs."""

import ssl

import grpc
import httpx
import pytest
import trustme

from support.server import PREDICT, ForkedServer, flags, run_main


def write(certificate, folder):
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    return {"tls_certificate": folder / "tls.crt", "tls_key": folder / "tls.key"}


def test_renewals_reach_new_connections_and_a_bad_one_changes_nothing(bart, tmp_path):
    old, new = trustme.CA(), trustme.CA(key_type=trustme.KeyType.RSA)

    def rest(authority):
        context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        return httpx.Client(base_url=f"https://127.0.0.1:{server.port}", verify=context)

    def check_trusted(authority):
        with rest(authority) as client:
            assert client.post(PREDICT, json={"instances": ["hello"]}).status_code == 200
        credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
        with grpc.secure_channel(server.grpc, credentials) as channel:
            server_ready = channel.unary_unary("/inference.GRPCInferenceService/ServerReady")
            assert server_ready(b"") == b"\x08\x01"  # `ready: true`

    files = write(old.issue_cert("127.0.0.1"), tmp_path)
    with ForkedServer(model=bart, **files) as server, rest(old) as kept_open:
        assert "curl https://127.0.0.1" in server.log
        check_trusted(old)
        assert kept_open.get("/v2/health/ready").status_code == 200
        with pytest.raises(httpx.TransportError):
            server.http.get("/v2/health/ready")

        old.issue_cert("127.0.0.1").cert_chain_pems[0].write_to_path(files["tls_certificate"])
        server.logged("not renewed, so the old one serves.*the key is another certificate's")
        check_trusted(old)

        write(new.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA), tmp_path)
        server.logged("Renewed the certificate")
        check_trusted(new)
        assert kept_open.get("/v2/health/ready").status_code == 200
        with (
            pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"),
            rest(old) as client,
        ):
            client.get("/")
        assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"tls_key": ""}, "tls_certificate and tls_key go together"),
        ({"tls_key": "missing.key"}, "Cannot read tls_key missing.key: No such file"),
        ({"tls_key": __file__}, "should be a PEM certificate, and its PEM key"),
    ],
)
def test_files_that_cannot_serve_are_named(bart, tmp_path, change, said):
    files = write(trustme.CA().issue_cert("127.0.0.1"), tmp_path) | change
    result = run_main("serve", *flags(model=bart, http_port=0, grpc_port=0, **files))
    assert (result.returncode, said in result.stderr) == (1, True), result.stderr
