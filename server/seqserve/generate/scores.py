"""The logits of one step, with what every search needs from them worked out once."""

import torch

LOWEST_LOGPROB = -1e9  # JSON has no infinity


class Scores:
    def __init__(self, logits: torch.Tensor) -> None:
        self.logits = logits.float()  # [positions, vocabulary]
        top, best = self.logits.max(dim=-1)
        normalisers = self.logits.logsumexp(dim=-1)
        self.best: list[int] = best.tolist()
        self._top, self.normalisers = torch.stack([top, normalisers]).tolist()

    def logprob(self, position: int, token: int) -> float:
        is_best = token == self.best[position]
        logit = self._top[position] if is_best else self.logits[position, token].item()
        return max(float(logit - self.normalisers[position]), LOWEST_LOGPROB)
