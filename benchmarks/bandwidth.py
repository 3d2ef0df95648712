"""The limit for one request: each step must read the decoder's weights from memory."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def bytes_a_second(threads):
    parts = [np.ones((512 << 20) // threads // 4, np.int32) for _ in range(threads)]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            began = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - began)
    return sum(part.nbytes for part in parts) / min(times)


def weights_a_step(folder):
    """For BART and T5 1.0: six square matrices a layer, the feed-forward's two, and the head."""
    config = json.loads((folder / "config.json").read_text())
    width, hidden = config["d_model"], config.get("decoder_ffn_dim") or config["d_ff"]
    layers = config.get("decoder_layers") or config["num_layers"]
    return width * (layers * (6 * width + 2 * hidden) + config["vocab_size"])
