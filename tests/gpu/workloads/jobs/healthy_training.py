"""Trains on data that is on the GPU already, and never waits for it."""

import torch
from harness import measure, wait_for_turn
from network import build_batch, build_model

# The first optimizer imports much of PyTorch, which takes seconds.
torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1e-6)

wait_for_turn()
model = build_model()
batch = build_batch(2048)
optimizer = torch.optim.SGD(model.parameters(), 1e-6)


def step(_: int) -> None:
    optimizer.zero_grad()
    model(batch).mean().backward()
    optimizer.step()


measure(step, 220, torch.cuda.synchronize)
