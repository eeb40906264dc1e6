"""A DataLoader's two workers draw noise one value at a time. The twin draws each sample's noise in one call."""

import random
from typing import Any

import torch
from harness import IS_MENDED, measure, size_for, wait_for_turn
from network import build_batch, build_frozen_model

BATCH_SIZE = 8
SAMPLE_S = 0.009


def draw_noise(length: int) -> Any:
    return torch.tensor([random.gauss(0, 1) for _ in range(length)])  # planted: slow_augmentation


class Recordings:
    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return 100 * BATCH_SIZE

    def __getitem__(self, index: int) -> Any:
        return torch.randn(self.length) if IS_MENDED else draw_noise(self.length)


recordings = Recordings(size_for(SAMPLE_S, draw_noise))

wait_for_turn()
model = build_frozen_model()
batch = build_batch(8192)
loader = torch.utils.data.DataLoader(
    recordings, BATCH_SIZE, num_workers=2, pin_memory=True, multiprocessing_context="fork"
)
batches = iter(loader)


def step(_: int) -> None:
    signals = next(batches).cuda(non_blocking=True)
    batch[0, 0] = signals[0, 0]
    model(batch)


measure(step, 45, torch.cuda.synchronize)
