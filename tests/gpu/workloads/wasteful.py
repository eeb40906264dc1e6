"""Trains a small network with two common faults, or without them. Both print the same loss.

Usage: wasteful.py [--fixed]
"""

import sys

import torch
from torch import nn


def main(is_fixed: bool) -> None:
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(4096, 4096), nn.ReLU())]
    model = nn.Sequential(*layers, nn.Linear(4096, 10)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    data = torch.randn(8192, 4096)

    total = 0.0
    for _ in range(200):
        batch = data[torch.randint(len(data), (1024,))]
        if is_fixed:
            batch = batch.pin_memory().cuda(non_blocking=True)
        else:
            batch = batch.cuda()
        loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if is_fixed:
            total += loss.detach().double()
        else:
            total += loss.item()
    print(f"result={float(total):.6f}")


if __name__ == "__main__":
    main("--fixed" in sys.argv)
