"""One rank of a data-parallel training, in which rank 1 is 20 ms late in every step.

Usage: ranks.py BACKEND [mended], with the variables that torchrun sets. All ranks share GPU 0.
"""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn

LATE_RANK = 1
LATE_S = 0.02
STEPS = 100
WIDTH = 512
BATCH = 32768


def tokenise() -> None:
    deadline = time.perf_counter() + LATE_S
    while time.perf_counter() < deadline:  # planted: late rank
        continue


def main() -> None:
    dist.init_process_group(sys.argv[1])
    is_late = dist.get_rank() == LATE_RANK and "mended" not in sys.argv
    layers = [layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).cuda())
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    for _ in range(STEPS):
        if is_late:
            tokenise()
        batch = torch.randn(BATCH, WIDTH, device="cuda")
        model(batch).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
