"""Empties PyTorch's cache after each step, so the next one must allocate its tensors anew. The twin leaves it."""

import timeit
from typing import Any

import torch
from harness import IS_MENDED, measure, wait_for_turn
from network import WIDTH, build_batch, build_frozen_model

ROWS = 3072
ALLOCATING_S = 0.004
# The forward pass itself holds this many tensors at once.
ACTIVATIONS = 2


def build_feature_map() -> Any:
    return torch.empty(ROWS, WIDTH, device="cuda")


def allocate_and_free() -> None:
    build_feature_map()
    torch.cuda.empty_cache()


wait_for_turn()
# What a tensor costs differs widely between machines, so that sets their number.
tensor_s = min(timeit.repeat(allocate_and_free, number=1, repeat=9))
map_count = min(max(round(ALLOCATING_S / tensor_s) - ACTIVATIONS, 1), 100)
model = build_frozen_model()
batch = build_batch(ROWS)
scores: list[float] = []


def predict() -> float:
    feature_maps = [build_feature_map() for _ in range(map_count)]
    feature_maps[0].copy_(model(batch))
    return float(feature_maps[0][0, 0].item())


def step(_: int) -> None:
    scores.append(predict())
    if not IS_MENDED:
        torch.cuda.empty_cache()  # planted: emptied_cache


measure(step, 120, torch.cuda.synchronize)
