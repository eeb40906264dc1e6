"""Scores batches, and now and then collects garbage in a large heap. The twin freezes the heap after start-up."""

import gc

import torch
from harness import IS_MENDED, measure, wait_for_turn
from network import build_batch, build_frozen_model

catalogue = [{"tags": [str(index)], "boxes": [[index]]} for index in range(100_000)]
if IS_MENDED:
    gc.freeze()

wait_for_turn()
model = build_frozen_model()
batch = build_batch(2048)
scores: list[float] = []


def step(index: int) -> None:
    scores.append(model(batch)[0, 0].item())
    if index % 45 == 20:
        gc.collect()  # planted: collected_heap


measure(step, 180, torch.cuda.synchronize)
