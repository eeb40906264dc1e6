"""Writes checkpoints to slow storage from its loop. The twin leaves the writing to a thread.

The storage is a pipe that is drained at about 50 MB/s, since the speed of real disks varies too much.
"""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from harness import IS_MENDED, measure, wait_for_turn
from network import build_batch, build_frozen_model

CHECKPOINT = bytes(4 << 20)
BLOCK_BYTES = 256 << 10
BLOCK_S = 0.005


def store(descriptor: int) -> None:
    with open(descriptor, "rb") as source:
        while source.read(BLOCK_BYTES):
            time.sleep(BLOCK_S)


wait_for_turn()
model = build_frozen_model()
batch = build_batch(2048)
scores: list[float] = []
read_end, write_end = os.pipe()
threading.Thread(target=store, args=(read_end,), daemon=True).start()


def step(index: int) -> None:
    scores.append(model(batch)[0, 0].item())
    if index % 30 != 10:
        return
    if IS_MENDED:
        writer.submit(file.write, CHECKPOINT)
    else:
        file.write(CHECKPOINT)  # planted: slow_checkpoint


with open(write_end, "wb") as file, ThreadPoolExecutor(1) as writer:
    measure(step, 180, torch.cuda.synchronize)
