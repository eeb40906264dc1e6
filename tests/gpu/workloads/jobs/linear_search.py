"""Looks tokens up in a list, which takes longer than the GPU's step. The twin looks them up in a set."""

from collections.abc import Container

import torch
from harness import IS_MENDED, measure, size_for, wait_for_turn
from network import build_batch, build_frozen_model

SEARCHING_S = 0.009
WORDS = [f"word{number}" for number in range(100)]


def count_known(tokens: list[str], vocabulary: Container[str]) -> int:
    return sum(token in vocabulary for token in tokens)  # planted: linear_search


text = ["word99"] * size_for(SEARCHING_S, lambda length: count_known(["word99"] * length, WORDS))
known = set(WORDS) if IS_MENDED else WORDS

wait_for_turn()
model = build_frozen_model()
batch = build_batch(2048)


def step(_: int) -> None:
    count_known(text, known)
    model(batch)


measure(step, 160, torch.cuda.synchronize)
