"""Reads each step's score back, so the host cannot prepare the next batch meanwhile. The twin sums on the GPU."""

import torch
from harness import IS_MENDED, measure, size_for, wait_for_turn
from network import build_batch, build_frozen_model

PREPARING_S = 0.003


def prepare(count: int) -> int:
    """Takes half as long as the GPU's step, and no single line has most of that time."""
    words = [str(number) for number in range(count)]
    padded = [word.zfill(8) for word in words]
    tokens = [int(word) for word in padded]
    return max(token % 1000 for token in tokens)


word_count = size_for(PREPARING_S, prepare)

wait_for_turn()
model = build_frozen_model()
batch = build_batch(2048)
total = torch.zeros((), device="cuda")


def step(_: int) -> None:
    prepare(word_count)
    score = model(batch)[0, 0]
    if not IS_MENDED:
        score = score.item()  # planted: early_read_back
    total.add_(score)


measure(step, 170, torch.cuda.synchronize)
