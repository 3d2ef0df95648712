"""What the front costs: a refusal, a lone request, and a probe beside a huge request."""

import asyncio
import http.client
import json
import statistics
import threading
import time

from seqserve.commands import cli
from seqserve.commands.drill.target import private_server
from seqserve.contract.generation import GenerateJob
from seqserve.contract.messages import Done, RunJob
from seqserve.contract.parameters import Decoding
from seqserve.front.models.stage_specs import generator_spec
from seqserve.settings import load_settings
from seqserve.stages.generate.stage import GenerateStage

ROUNDS = 200
TEXT = "find me a movie with chris pratt"
DECODING = {"num_beams": 1, "min_new_tokens": 2, "max_new_tokens": 2}


def connect(target):
    return http.client.HTTPConnection(target.url.removeprefix("http://"))


def poster(target):
    """Return a function that posts a body to a path, on one connection, and fails on a refusal."""
    connection = connect(target)

    def post(path, body):
        connection.request("POST", path, json.dumps(body))
        reply = connection.getresponse()
        reply.read()
        assert reply.status == 200

    return post


def repeater(target, method, path, body=None):
    """Return a function that sends this one request, on one connection, and returns its reply."""
    connection = connect(target)
    data = json.dumps(body) if body else None

    def send():
        connection.request(method, path, data)
        return connection.getresponse().read()

    return send


def milliseconds(action):
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def report(label, samples):
    print(f"{label}: median {statistics.median(samples):.1f} ms, worst {max(samples):.1f} ms")


def model_alone(flags):
    """Return a function that runs the lone request's job on an engine with no server around it."""
    import torch
    import transformers

    spec = asyncio.run(generator_spec(load_settings(**flags)))
    stage = GenerateStage(spec.config)
    torch.set_num_threads(flags["threads"])
    engine = stage.start("cpu", lambda: None)
    ids = transformers.AutoTokenizer.from_pretrained(spec.config["folder"])(TEXT)["input_ids"]
    job = GenerateJob(ids, Decoding(**stage.info.defaults | DECODING))

    def run():
        engine.add(RunJob(0, job))
        while not any(isinstance(output, Done) for output in engine.step()):
            pass
        engine.remove(0)

    return run


def measure_refusal(target):
    body = {"instances": [{"context": "word " * 1451, "question": TEXT}]}
    send_too_long = repeater(target, "POST", target.predict_path, body)
    print(send_too_long().decode())
    report("refusal", [milliseconds(send_too_long) for _ in range(ROUNDS)])


def measure_lone_request(target, flags):
    served = repeater(
        target, "POST", target.predict_path, {"instances": [TEXT], "parameters": DECODING}
    )
    alone = model_alone(flags)
    added = [milliseconds(served) - milliseconds(alone) for _ in range(ROUNDS)]
    report("added to a lone request", added)


def measure_probe_beside_huge_request(target):
    # The texts are truncated, since one that is to be refused is not tokenized to its end. The
    # empty one at the end fails the request, and so spares the model the others.
    texts = ["a b " * 24_000] * 80 + [""]
    body = {"instances": texts, "parameters": {"overflow": "truncate"}}
    huge_request = threading.Thread(target=repeater(target, "POST", target.predict_path, body))
    probe = repeater(target, "GET", "/v2/health/ready")
    waits = []
    huge_request.start()
    while huge_request.is_alive():
        waits.append(milliseconds(probe))
        time.sleep(0.005)
    report("a probe while 7 MB are tokenized", waits)


def main():
    parser = cli.Parser(description=__doc__)
    cli.add_settings(parser)
    flags = {"model": "facebook/bart-base"} | cli.settings_flags(parser.parse_args())
    flags |= {"devices": "cpu", "threads": 1}
    with private_server(flags) as target:
        measure_refusal(target)
        measure_lone_request(target, flags)
        measure_probe_beside_huge_request(target)


if __name__ == "__main__":
    cli.run(main)
