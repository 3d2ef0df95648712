"""A real Prometheus that scrapes one server, as if it were a pod."""

import contextlib
import subprocess

import httpx
import yaml

from support.server import free_port


@contextlib.contextmanager
def scraping(server, folder, **labels):
    """Gives a function that returns a query's result, or None."""
    targets = [{"targets": [f"127.0.0.1:{server.port}"], "labels": labels}]
    job = {"job_name": "pods", "scrape_interval": "1s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file=prometheus.yml", f"--web.listen-address={address}"]

    def query(expression):
        try:
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
        except httpx.ConnectError:
            return None
        assert reply.status_code != 400, reply.text
        return reply.json()["data"]["result"] if reply.is_success else None

    with subprocess.Popen(command, cwd=folder) as prometheus:
        try:
            yield query
        finally:
            prometheus.kill()
