"""Where a generator's time goes, against the machine's peak. The engine runs in this process."""

import argparse
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tokenizers

import workloads
from report import table
from seqserve.contract.generation import GenerateJob
from seqserve.contract.messages import Done, RunJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.stage import GenerateStage
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.workers.cgroup import Cgroup

THREADS = Cgroup().cpus()
LAYERS, HEAD, ATTENTION = PARTS = ("layers' products", "head and choice", "attention")
CONFIG = {
    "devices": ["cpu"],
    "engine": "native",
    "kernels": "auto",
    "max_batch_tokens": 16384,
    "drafts": True,
    "draft_history": False,
    "int8_drafts": None,
}
seconds, multiplications = Counter(), Counter()  # by part


class TimedOperator:
    """Adds each call of an operator to the totals of one part."""

    def __init__(self, operator, part, num_weights=0):
        self.operator = operator
        self.part = part
        self.num_weights = num_weights
        self.rows = getattr(operator, "rows", None)  # a Linear's lookup of embeddings

    def __call__(self, x, *arguments):
        began = time.perf_counter()
        y = self.operator(x, *arguments)
        seconds[self.part] += time.perf_counter() - began
        if self.num_weights:
            multiplications[self.part] += len(x) * self.num_weights
        return y


class TimedOps(KernelOps):
    def linear(self, weight, bias, quantise):
        return TimedOperator(super().linear(weight, bias, quantise), LAYERS, weight.size)

    def head(self, weight, bias, quantise):
        untimed = KernelOps(self._kernels, self._dtype)  # or a plain head would count twice
        return TimedOperator(untimed.head(weight, bias, quantise), HEAD, weight.size)

    def attention(self, *arguments, **options):
        return TimedOperator(super().attention(*arguments, **options), ATTENTION)

    def sample(self, logits, sampler_input):
        return TimedOperator(super().sample, HEAD)(logits, sampler_input)


def best_seconds(function, tries):
    durations = []
    for _ in range(tries):
        began = time.perf_counter()
        function()
        durations.append(time.perf_counter() - began)
    return min(durations)


def peak_multiplications_per_second(quantise):
    """Measure a matrix product whose weights stay in the CPU's cache."""
    weight = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    linear = KernelOps(kernel_ops.find_kernels("auto")).linear(weight, None, quantise)
    x = weight[:144]
    return len(x) * weight.size / best_seconds(lambda: linear(x), tries=500)


def peak_bytes_per_second():
    """Measure reading from memory, on all threads."""
    total_bytes = 512 << 20
    arrays = [np.ones(total_bytes // THREADS // 4, np.int32) for _ in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        return total_bytes / best_seconds(lambda: list(pool.map(np.max, arrays)), tries=5)


def run_jobs(engine, jobs, clients):
    """Run all the jobs, as so many clients would that each send one at a time."""
    waiting = deque(RunJob(number, job, lane=("", number)) for number, job in enumerate(jobs))
    running = 0
    while waiting or running:
        while waiting and running < clients:
            engine.add(waiting.popleft())
            running += 1
        for message in engine.step():
            assert isinstance(message, Done), message
            engine.remove(message.job)
            running -= 1


def profile(workload, dtype, clients, peak_rate):
    """Return the table's cells: the throughput, the parts' shares of time, and shares of peak."""
    stage = GenerateStage(CONFIG | {"folder": str(workload.folder), "dtype": dtype})
    engine = stage.start("cpu", lambda: None)
    kernel_ops.compiled.set_threads(THREADS)
    tokenizer = tokenizers.Tokenizer.from_file(str(workload.folder / "tokenizer.json"))
    decoding = Decoding(**stage.info.defaults | workload.parameters)
    rows = workload.rows[: workload.counts[clients]]
    jobs = [GenerateJob(tokenizer.encode(row["text"]).ids, decoding) for row in rows]
    seconds.clear()
    multiplications.clear()
    total_seconds = best_seconds(lambda: run_jobs(engine, jobs, clients), tries=1)
    shares = [
        *(seconds[part] / total_seconds for part in PARTS),
        1 - seconds.total() / total_seconds,
        multiplications[LAYERS] / seconds[LAYERS] / peak_rate,
        multiplications.total() / total_seconds / peak_rate,
    ]
    return [f"{len(jobs) / total_seconds:.3g}", *(f"{share:.0%}" for share in shares)]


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
    peaks = {dtype: peak_multiplications_per_second(dtype == "int8") for dtype in args.dtypes}
    print(*(f"{2 * peak / 1e9:.0f} GOP/s in {dtype}," for dtype, peak in peaks.items()), end=" ")
    print(f"{peak_bytes_per_second() / 1e9:.0f} GB/s\n")
    rows = []
    for name in args.workloads:
        workload = workloads.prepare(name, args.news)
        clients = 1 if args.alone else max(workload.counts)
        for dtype, peak_rate in peaks.items():
            rows.append([name, dtype, *profile(workload, dtype, clients, peak_rate)])
    header = ["workload", "dtype", "requests/s", *PARTS, "the rest"]
    print(table([*header, "products, of peak", "all, of peak"], rows))


if __name__ == "__main__":
    main()
