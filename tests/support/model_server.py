"""KServe's own ModelServer, kept to loopback. As a script, it serves a Predictor beside `Echo`.

It takes KServe's own flags, such as --http_port. The predictor's settings are variables.
"""

import sys

import grpc

from seqserve.api.kserve.sdk import kserve


def keep_to_loopback():
    """ModelServer has no setting for its host, and binds every interface."""
    setup_event_loop = kserve.ModelServer.setup_event_loop
    add_port = grpc.aio._server.Server.add_insecure_port

    def bind_rest_to_loopback(server):
        server._rest_server.config.host = "127.0.0.1"
        setup_event_loop(server)
        print(f"REST on 127.0.0.1:{server.http_port} and gRPC on 127.0.0.1:{server.grpc_port}.")

    kserve.ModelServer.setup_event_loop = bind_rest_to_loopback
    grpc.aio._server.Server.add_insecure_port = lambda server, address: add_port(
        server, address.replace("[::]", "127.0.0.1")
    )
    sys.stdout.reconfigure(line_buffering=True)


if __name__ == "__main__":
    from support.predictors import Echo, Tickets

    keep_to_loopback()
    kserve.ModelServer().start([Echo(), Tickets()])
