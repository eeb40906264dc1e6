"""Picks scores with a mask, which waits for the GPU to count them. The twin zeroes the others and never waits."""

import json

import torch
from harness import IS_MENDED, measure, size_for, wait_for_turn
from network import build_batch, build_frozen_model

PARSING_S = 0.004


def parse_labels(count: int) -> int:
    """Takes half as long as the GPU's step, so it costs nothing if the two overlap."""
    text = json.dumps(list(range(count)))
    labels = json.loads(text)
    classes = [label % 80 for label in labels]
    return len(set(classes))


label_count = size_for(PARSING_S, parse_labels)

wait_for_turn()
model = build_frozen_model()
batch = build_batch(3072)
total = torch.zeros((), device="cuda")


def step(_: int) -> None:
    scores = model(batch)[:, 0]
    is_confident = scores > 0.5
    confident = scores * is_confident if IS_MENDED else scores[is_confident]  # planted: boolean_index
    total.add_(confident.sum())
    parse_labels(label_count)


measure(step, 120, torch.cuda.synchronize)
