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
from seqserve.contract.messages import Done, Run
from seqserve.contract.parameters import Decoding
from seqserve.front.models.stage_specs import generator_spec
from seqserve.settings import load_settings
from seqserve.stages.generate.stage import GenerateStage

ROUNDS = 200
TEXT = "find me a movie with chris pratt"
DECODING = {"num_beams": 1, "min_new_tokens": 2, "max_new_tokens": 2}


def poster(target):
    """Posts on one connection, and fails on a refusal."""
    connection = http.client.HTTPConnection(target.url.removeprefix("http://"))

    def post(path, body):
        connection.request("POST", path, json.dumps(body))
        reply = connection.getresponse()
        assert (reply.read(), reply.status)[1] == 200

    return post


def milliseconds(action):
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def report(what, samples):
    print(f"{what}: median {statistics.median(samples):.1f} ms, worst {max(samples):.1f} ms")


def caller(target, body=None):
    connection = http.client.HTTPConnection(target.url.removeprefix("http://"))
    request = ("POST", target.path, json.dumps(body)) if body else ("GET", "/v2/health/ready")

    def call():
        connection.request(*request)
        return connection.getresponse().read()

    return call


def model_alone(flags):
    """The same job on the same engine, with no server around it."""
    import torch
    import transformers

    spec = asyncio.run(generator_spec(load_settings(**flags)))
    stage = GenerateStage(spec.config)
    torch.set_num_threads(flags["threads"])
    engine = stage.start("cpu", lambda: None)
    ids = transformers.AutoTokenizer.from_pretrained(spec.config["folder"])(TEXT)["input_ids"]
    job = GenerateJob(ids, Decoding(**stage.info.defaults | DECODING))

    def run():
        engine.add(Run(0, job))
        while not any(isinstance(output, Done) for output in engine.step()):
            pass
        engine.remove(0)

    return run


def main():
    parser = cli.Parser(description=__doc__)
    cli.add_settings(parser)
    flags = {"model": "facebook/bart-base"} | cli.settings_flags(parser.parse_args())
    flags |= {"devices": "cpu", "threads": 1}
    with private_server(flags) as target:
        incident = caller(target, {"instances": [{"context": "word " * 1451, "question": TEXT}]})
        print(incident().decode())
        report("refusal", [milliseconds(incident) for _ in range(ROUNDS)])

        served = caller(target, {"instances": [TEXT], "parameters": DECODING})
        alone = model_alone(flags)
        added = [milliseconds(served) - milliseconds(alone) for _ in range(ROUNDS)]
        report("added to a lone request", added)

        # Truncated, since a text that is to be refused is not tokenized to its end.
        texts = ["a b " * 24_000] * 80 + [""]  # the last spares the model the rest
        body = {"instances": texts, "parameters": {"overflow": "truncate"}}
        huge = threading.Thread(target=caller(target, body))
        probe, waits = caller(target), []
        huge.start()
        while huge.is_alive():
            waits.append(milliseconds(probe))
            time.sleep(0.005)
        report("a probe while 7 MB are tokenized", waits)


if __name__ == "__main__":
    cli.run(main)
