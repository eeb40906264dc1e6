"""Trains, and now and then validates and reads the loss back. The GPU hardly ever runs out of work."""

import torch
from harness import measure, wait_for_turn
from network import build_batch, build_model

VALIDATION_BATCHES = 4

# The first optimizer imports much of PyTorch, which takes seconds.
torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1e-6)

wait_for_turn()
model = build_model()
batch = build_batch(2048)
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
losses: list[float] = []


def validate() -> float:
    with torch.no_grad():
        batch_losses = [model(batch).mean() for _ in range(VALIDATION_BATCHES)]
    return float(torch.stack(batch_losses).mean().item())


def step(index: int) -> None:
    optimizer.zero_grad()
    model(batch).mean().backward()
    optimizer.step()
    if index % 20 == 0:
        losses.append(validate())


measure(step, 110, torch.cuda.synchronize)
