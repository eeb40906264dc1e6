"""Triton kernels that were written after the rules for faults. A comment `FAULT: kind` marks each faulty line.

Usage: unseen_kernels.py ROUNDS
"""
# mypy: allow-untyped-decorators

import sys

import torch
import triton
import triton.language as tl

SIDE = 8192
BLOCK = 1024


@triton.jit
def column_maxima(maxima: tl.tensor, matrix: tl.tensor, side: tl.constexpr) -> None:
    column = tl.program_id(0)
    rows = tl.arange(0, side)
    values = tl.load(matrix + rows * side + column)  # FAULT: uncoalesced
    tl.store(maxima + column, tl.max(values))


@triton.jit
def count_labels(counts: tl.tensor, labels: tl.tensor, block: tl.constexpr) -> None:
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    label = tl.load(labels + offsets)
    tl.atomic_add(counts + label, 1.0, sem="relaxed")  # FAULT: atomics


@triton.jit
def row_softmax(out: tl.tensor, matrix: tl.tensor, side: tl.constexpr) -> None:
    offsets = tl.program_id(0) * side + tl.arange(0, side)
    values = tl.load(matrix + offsets)
    weights = tl.exp(values - tl.max(values))
    tl.store(out + offsets, weights / tl.sum(weights))


def main(rounds: int) -> None:
    matrix = torch.ones(SIDE, SIDE, device="cuda")
    out = torch.empty_like(matrix)
    labels = (torch.arange(1 << 20, dtype=torch.int32) % 10).cuda()
    counts = torch.zeros(10).cuda()
    for _ in range(rounds):
        column_maxima[(SIDE,)](out, matrix, SIDE)
        count_labels[(len(labels) // BLOCK,)](counts, labels, BLOCK)
        row_softmax[(SIDE,)](out, matrix, SIDE)
        torch.cuda.synchronize()
    print(f"result={counts[0].item()} {out[0, 0].item()}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
