"""Where a generator's time goes, against the machine's peak. The engine runs in this process."""

import argparse
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tokenizers

import workloads
from report import table
from seqserve.contract.generation import GenerateJob
from seqserve.contract.messages import Done, Run
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.stage import GenerateStage
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.workers.cgroup import Cgroup

THREADS = Cgroup().cpus()
PARTS = ["layers' products", "head and choice", "attention"]
SETTINGS = {"devices": ["cpu"], "engine": "native", "kernels": "auto", "max_batch_tokens": 16384}
SETTINGS |= {"drafts": True, "draft_history": False, "int8_drafts": None}
seconds, products = Counter(), Counter()


class Timed:
    def __init__(self, operator, part, weights=0):
        self.operator, self.part, self.weights = operator, part, weights
        self.rows = getattr(operator, "rows", None)

    def __call__(self, x, *rest):
        began = time.perf_counter()
        y = self.operator(x, *rest)
        seconds[self.part] += time.perf_counter() - began
        products[self.part] += self.weights and len(x) * self.weights
        return y


class TimedOps(KernelOps):
    def linear(self, weight, bias, quantise):
        return Timed(super().linear(weight, bias, quantise), PARTS[0], weight.size)

    def head(self, weight, bias, quantise):
        plain = KernelOps(self._kernels, self._dtype)
        return Timed(plain.head(weight, bias, quantise), PARTS[1], weight.size)

    def attention(self, *arguments):
        return Timed(super().attention(*arguments), PARTS[2])

    def choose(self, logits, choices):
        return Timed(super().choose, PARTS[1])(logits, choices)


def least_seconds(run, times):
    found = []
    for _ in range(times):
        began = time.perf_counter()
        run()
        found.append(time.perf_counter() - began)
    return min(found)


def peak_products(quantise):
    """A second, for weights that stay in the cache. It is the best of many tries."""
    linear = KernelOps(kernel_ops.find_kernels("auto")).linear
    weight = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    product = linear(weight, None, quantise)
    return 144 * weight.size / least_seconds(lambda: product(weight[:144]), 500)


def peak_bytes():
    """A second, from memory."""
    parts = [np.ones((512 << 20) // THREADS // 4, np.int32) for _ in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        return (512 << 20) / least_seconds(lambda: list(pool.map(np.max, parts)), 5)


def run(engine, jobs, clients):
    waiting = [Run(number, job, lane=("", number)) for number, job in enumerate(jobs)][::-1]
    running = 0
    while waiting or running:
        while waiting and running < clients:
            engine.add(waiting.pop())
            running += 1
        for output in engine.step():
            assert isinstance(output, Done), output
            engine.remove(output.job)
            running -= 1


def profile(workload, dtype, clients, peak):
    stage = GenerateStage(SETTINGS | {"folder": str(workload.folder), "dtype": dtype})
    engine = stage.start("cpu", lambda: None)
    kernel_ops.compiled.set_threads(THREADS)
    tokenizer = tokenizers.Tokenizer.from_file(str(workload.folder / "tokenizer.json"))
    decoding = Decoding(**stage.info.defaults | workload.parameters)
    rows = workload.rows[: workload.counts[clients]]
    jobs = [GenerateJob(tokenizer.encode(row["text"]).ids, decoding) for row in rows]
    seconds.clear()
    products.clear()
    total = least_seconds(lambda: run(engine, jobs, clients), 1)
    shares = [*(seconds[part] / total for part in PARTS), 1 - seconds.total() / total]
    of_peak = [products[PARTS[0]] / seconds[PARTS[0]] / peak, products.total() / total / peak]
    return [f"{len(jobs) / total:.3g}", *(f"{share:.0%}" for share in shares + of_peak)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="JSON lines with document, en and de")
    names = [*workloads.SENTENCES, "summaries"]
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "int8"])
    parser.add_argument("--alone", action="store_true", help="one client, not a full batch")
    args = parser.parse_args()
    kernel_ops.KernelOps = TimedOps
    kernel_ops.compiled.set_threads(THREADS)
    peaks = {dtype: peak_products(dtype == "int8") for dtype in args.dtypes}
    print(*(f"{2 * peak / 1e9:.0f} GOP/s in {dtype}," for dtype, peak in peaks.items()), end=" ")
    print(f"{peak_bytes() / 1e9:.0f} GB/s\n")
    rows = []
    for name in args.workloads:
        workload = workloads.prepare(name, args.news)
        clients = 1 if args.alone else max(workload.counts)
        rows += [[name, dtype, *profile(workload, dtype, clients, peaks[dtype])] for dtype in peaks]
    header = ["workload", "dtype", "requests/s", *PARTS, "the rest"]
    print(table([*header, "products, of peak", "all, of peak"], rows))


if __name__ == "__main__":
    main()
