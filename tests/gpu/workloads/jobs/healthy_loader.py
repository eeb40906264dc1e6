"""Scores what a DataLoader reads into pinned memory. Its workers keep well ahead of the GPU."""

import torch
from harness import measure, wait_for_turn
from network import WIDTH, build_batch, build_frozen_model

BATCH_SIZE = 8

samples = torch.ones(200 * BATCH_SIZE, WIDTH)

wait_for_turn()
loader = torch.utils.data.DataLoader(
    samples, BATCH_SIZE, num_workers=2, pin_memory=True, multiprocessing_context="fork"
)
batches = iter(loader)
model = build_frozen_model()
batch = build_batch(8192)


def step(_: int) -> None:
    batch[:BATCH_SIZE].copy_(next(batches), non_blocking=True)
    model(batch)


measure(step, 130, torch.cuda.synchronize)
