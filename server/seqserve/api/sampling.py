"""Seeds the samples of TGI's `best_of` and OpenAI's `n`, which run as separate requests.

Each sample has a seed of its own, so a request with that seed would repeat that sample alone.
"""

import secrets
from typing import Any

RANDOM_SEED_BITS = 62
SEED_MODULUS = 2**64


def parameters_per_sample(parameters: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """Return `count` copies of the parameters, whose seeds count up from theirs or a random one."""
    first_seed = parameters.get("seed", secrets.randbits(RANDOM_SEED_BITS))
    return [parameters | {"seed": (first_seed + offset) % SEED_MODULUS} for offset in range(count)]
