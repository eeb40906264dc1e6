"""Decays a table with a launch for each of its rows. The twin takes one launch for the table."""

import torch
from harness import IS_MENDED, measure, wait_for_turn
from network import build_batch, build_frozen_model

wait_for_turn()
model = build_frozen_model()
batch = build_batch(2048)
table = torch.ones(450, 64, device="cuda")
parts = [table] if IS_MENDED else table.unbind()
scores: list[float] = []


def step(_: int) -> None:
    for part in parts:
        part.mul_(0.999)  # planted: row_by_row
    scores.append(model(batch)[0, 0].item())


measure(step, 160, torch.cuda.synchronize)
