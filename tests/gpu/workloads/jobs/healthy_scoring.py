"""Reads a score back after each long step. The host has nothing else to do, so its waits cost nothing."""

import torch
from harness import measure, wait_for_turn
from network import build_batch, build_frozen_model

wait_for_turn()
model = build_frozen_model()
batch = build_batch(8192)
scores: list[float] = []


def step(_: int) -> None:
    scores.append(model(batch)[0, 0].item())


measure(step, 110, torch.cuda.synchronize)
