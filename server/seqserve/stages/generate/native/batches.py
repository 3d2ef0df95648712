"""Lays rows out as a batch's index tensors: tightly for a CPU, or in fixed shapes for a graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqserve.stages.generate.native.cache import BLANK, SCRAP
from seqserve.stages.generate.native.passes import Batch, Group

PADDING_A_GROUP = 512  # keys of padding that cost as much as attending to another group
SHORTEST_BUCKET = 64


class Piece(NamedTuple):
    """What one row gives to a pass."""

    ids: list[int]
    own: list[int]  # the entries of its past and then of `ids`
    source: list[int]


class Shape(NamedTuple):
    rows: int
    queries: int
    own: int
    source: int


def by_row(pieces: Sequence[Piece], device: str, is_encoder: bool = False) -> Batch:
    """A row of a group for each piece."""
    flat, places = _flatten(pieces, device)
    order = [0] * flat.shape[1]
    groups = []
    done = 0
    for rows in _by_length(pieces):
        width = max(len(places[row]) for row in rows)
        # A row is padded with its own token: another's could be NaN, which no mask hides.
        queries = [[*places[row]] + [places[row][-1]] * (width - len(places[row])) for row in rows]
        for row in rows:
            order[places[row].start : places[row].stop] = range(done, done + len(places[row]))
            done += width
        own = queries if is_encoder else _padded([pieces[row].own for row in rows])
        source = _padded([pieces[row].source for row in rows])
        groups.append(Group(_to(device, queries), _to(device, own), _to(device, source)))
    return Batch(flat[0], flat[1], flat[2], groups, _to(device, order))


def by_token(pieces: Sequence[Piece]) -> Batch:
    """A row of a group for each token, on the CPU."""
    flat, places = _flatten(pieces, "cpu")
    places[-1] = range(places[-1].start, flat.shape[1])  # the padding goes with the last piece
    members = _by_length(pieces)
    groups = []
    for rows in members:
        owners = _to("cpu", [number for number, row in enumerate(rows) for _ in places[row]])
        own = _to("cpu", _padded([pieces[row].own for row in rows]))[owners]
        source = _to("cpu", _padded([pieces[row].source for row in rows]))[owners]
        tokens = [[place] for row in rows for place in places[row]]
        groups.append(Group(_to("cpu", tokens) if len(members) > 1 else None, own, source))
    queries = [group.queries for group in groups if group.queries is not None]
    order = torch.cat(queries).view(-1).argsort() if queries else None
    return Batch(flat[0], flat[1], flat[2], groups, order, by_token=True)


def _flatten(pieces: Sequence[Piece], device: str) -> tuple[Tensor, list[range]]:
    """Ids, positions and entries as [3, tokens], with a little padding; and each piece's place."""
    ids: list[int] = []
    positions: list[int] = []
    entries: list[int] = []
    places = []
    for piece in pieces:
        past = len(piece.own) - len(piece.ids)
        places.append(range(len(ids), len(ids) + len(piece.ids)))
        ids += piece.ids
        positions += range(past, len(piece.own))
        entries += piece.own[past:]
    more = _rounded(len(ids)) - len(ids)
    return _to(device, [ids + [0] * more, positions + [0] * more, entries + [SCRAP] * more]), places


def bucket(pieces: Sequence[Piece]) -> Shape:
    def power(count: int) -> int:
        return 1 << (count - 1).bit_length()

    queries = max(len(piece.ids) for piece in pieces)
    return Shape(
        power(len(pieces)),
        1 if queries == 1 else max(8, power(queries)),
        power(max(SHORTEST_BUCKET, *(len(piece.own) for piece in pieces))),
        power(max(SHORTEST_BUCKET, *(len(piece.source) for piece in pieces))),
    )


def fixed(pieces: Sequence[Piece], shape: Shape) -> Tensor:
    """All of a step's inputs as one tensor on the CPU, with a row for each row."""
    rows = []
    for ids, own, source in [*pieces, *[Piece([], [], [])] * (shape.rows - len(pieces))]:
        past, padding = len(own) - len(ids), shape.queries - len(ids)
        rows.append(
            [
                *ids + [0] * padding,
                *[*range(past, len(own))] + [0] * padding,
                *own[past:] + [SCRAP] * padding,
                *own + [BLANK] * (shape.own - len(own)),
                *source + [BLANK] * (shape.source - len(source)),
            ]
        )
    return _to("cpu", rows)


def unpack(inputs: Tensor, shape: Shape) -> Batch:
    ids, positions, entries, own, source = inputs.split([shape.queries] * 3 + [*shape[2:]], dim=1)
    flat = (part.reshape(-1) for part in (ids, positions, entries))
    return Batch(next(flat), next(flat), next(flat), [Group(None, own, source)], None)


def _rounded(tokens: int) -> int:
    """oneDNN compiles a kernel for each count of rows, so counts are kept few."""
    step = 1 if tokens <= 16 else 1 << (tokens.bit_length() - 4)
    return -(-tokens // step) * step


def _by_length(pieces: Sequence[Piece]) -> list[list[int]]:
    lengths = [len(piece.own) + len(piece.source) for piece in pieces]
    groups: list[list[int]] = []
    longest = wasted = 0
    for row in sorted(range(len(pieces)), key=lambda row: -lengths[row]):
        wasted += longest - lengths[row]
        if not groups or wasted > PADDING_A_GROUP:
            groups.append([])
            longest, wasted = lengths[row], 0
        groups[-1].append(row)
    return [sorted(group) for group in groups]


def _padded(rows: list[list[int]]) -> list[list[int]]:
    width = max(map(len, rows))
    return [row + [BLANK] * (width - len(row)) for row in rows]


def _to(device: str, numbers: list[int] | list[list[int]]) -> Tensor:
    return torch.from_numpy(np.array(numbers, np.int64)).to(device)  # NumPy reads lists faster
