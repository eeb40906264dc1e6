"""A jitted JAX function gets texts of changing lengths, and is compiled for each. The twin pads them to one length."""

import os
import timeit
from typing import Any

import jax
import numpy
from harness import IS_MENDED, measure, wait_for_turn

LONGEST = 8192
WIDTH = 8192
LAYERS = 40
STEPS = 170
COMPILING_S = 0.5


def apply_layers(tokens: Any) -> Any:
    embedded = tokens[:, None] * jax.numpy.arange(WIDTH, dtype="float32")
    hidden = jax.lax.fori_loop(0, LAYERS, lambda _, rows: 0.5 * rows + 1, embedded)
    return hidden.max(axis=1)


encode = jax.jit(apply_layers)


def compile_s(length: int) -> float:
    shape = jax.ShapeDtypeStruct((length,), "float32")
    return timeit.timeit(lambda: encode.lower(shape).compile(), number=1)


os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

wait_for_turn()
# The compiler's speed differs between releases, so it sets how often the length changes.
changes = max(3, round(COMPILING_S / min(compile_s(LONGEST + extra) for extra in (8, 16))))
scores: list[float] = []


def step(index: int) -> None:
    # The lengths are so close that padding adds no work to speak of.
    length = LONGEST - 8 * (index * (changes + 1) // STEPS)
    tokens = numpy.ones(length, dtype="float32")
    if IS_MENDED:
        tokens = numpy.pad(tokens, (0, LONGEST - length))
    encoded = encode(tokens)  # planted: ragged_lengths
    scores.append(numpy.asarray(encoded)[:length].mean())


# Each step reads its result, so nothing is left to wait for.
measure(step, STEPS, lambda: None)
