"""The network of the PyTorch jobs. A forward pass is about 2.8 ms of an H100's arithmetic for each 1,024 rows.

All values are equal, which draws little power. At its power cap the GPU would slow down as a job is mended.
"""

from typing import Any

import torch

WIDTH = 4096
LAYERS = 4


def build_model() -> Any:
    # Starting cuBLAS before the first kernel keeps that time out of the window that reports describe.
    torch.cuda.current_blas_handle()
    layers = []
    for _ in range(LAYERS):
        linear = torch.nn.Linear(WIDTH, WIDTH, bias=False, device="cuda")
        torch.nn.init.constant_(linear.weight, 1 / WIDTH)
        layers += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers)


def build_frozen_model() -> Any:
    return build_model().requires_grad_(False)


def build_batch(rows: int) -> Any:
    return torch.ones(rows, WIDTH, device="cuda")
