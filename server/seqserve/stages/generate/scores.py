"""The logits of one step, with what every search needs from them worked out once."""

import torch

LOWEST_LOGPROB = -1e9  # JSON has no infinity
_CACHED_ROWS = 4  # so many rows of a large vocabulary stay in a core's cache


class Scores:
    def __init__(self, logits: torch.Tensor) -> None:
        self.logits = logits.float()  # [positions, vocabulary]
        self.best: list[int] = []
        self.best_logprobs: list[float] = []  # NaN where the logits are not finite
        if logits.is_cpu:
            for rows in self.logits.split(_CACHED_ROWS):
                logprobs = rows.log_softmax(dim=-1).numpy()
                best = rows.numpy().argmax(axis=-1).tolist()  # torch's own is not vectorised
                self.best += best
                self.best_logprobs += [logprobs.item(row, token) for row, token in enumerate(best)]
        else:
            top, indexes = self.logits.log_softmax(dim=-1).max(dim=-1)
            self.best, self.best_logprobs = indexes.tolist(), top.tolist()

    def logprob(self, position: int, token: int) -> float:
        logprob, best = self.best_logprobs[position], self.best[position]
        if token != best:
            logprob += (self.logits[position, token] - self.logits[position, best]).item()
        return max(logprob, LOWEST_LOGPROB)
