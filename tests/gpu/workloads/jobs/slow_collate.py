"""A DataLoader's collate function pads its samples as Python lists. The twin pads them as tensors."""

from typing import Any

import torch
from harness import IS_MENDED, measure, size_for, wait_for_turn
from network import build_batch, build_frozen_model

BATCH_SIZE = 8
COLLATING_S = 0.017


def build_samples(length: int) -> list[Any]:
    return [torch.ones(length - shorter) for shorter in range(BATCH_SIZE)]


def pad_as_lists(samples: list[Any]) -> Any:
    longest = max(len(sample) for sample in samples)
    return torch.tensor([row.tolist() + [0.0] * (longest - len(row)) for row in samples])  # planted: slow_collate


def pad_as_tensors(samples: list[Any]) -> Any:
    return torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)


dataset = 100 * build_samples(size_for(COLLATING_S, lambda length: pad_as_lists(build_samples(length))))
collate = pad_as_tensors if IS_MENDED else pad_as_lists

wait_for_turn()
loader = torch.utils.data.DataLoader(
    dataset, BATCH_SIZE, num_workers=1, collate_fn=collate, pin_memory=True, multiprocessing_context="fork"
)
batches = iter(loader)
model = build_frozen_model()
batch = build_batch(4096)


def step(_: int) -> None:
    padded = next(batches).cuda(non_blocking=True)
    batch[:BATCH_SIZE, 0] = padded[:, 0]
    model(batch)


measure(step, 85, torch.cuda.synchronize)
