"""A thread serialises the whole history of a metric, and holds the GIL for it. The twin's takes only the latest."""

import json
import threading

import torch
from harness import IS_MENDED, measure, size_for, wait_for_turn
from network import build_batch, build_frozen_model

REPORT_S = 0.05
INTERVAL_S = 0.1

history = [1 / 3] * size_for(REPORT_S, lambda length: json.dumps([1 / 3] * length))
has_ended = threading.Event()


def report() -> None:
    while not has_ended.wait(INTERVAL_S):
        values = history[-100:] if IS_MENDED else history
        json.dumps(values)  # planted: busy_reporter


wait_for_turn()
model = build_frozen_model()
batch = build_batch(2048)


def step(_: int) -> None:
    history.append(model(batch)[0, 0].item())


threading.Thread(target=report, daemon=True).start()
measure(step, 180, torch.cuda.synchronize)
has_ended.set()
