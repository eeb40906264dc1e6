"""Repeats one step until the file `end` appears, and counts the results that differ from the first.

Usage: until_end.py torch|jax
       until_end.py late         loads the driver, and goes on as `torch` once the file `go` appears
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def torch_step() -> Callable[[], float]:
    import torch

    weights = torch.arange(4096.0, device="cuda").reshape(64, 64).requires_grad_()

    def step() -> float:
        [gradient] = torch.autograd.grad((weights * weights).sum(), weights)
        return float(gradient.max())

    return step


def jax_step() -> Callable[[], float]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    compiled = jax.jit(lambda values: jax.numpy.sqrt(values + 1).max())
    values = jax.numpy.arange(1000.0)
    return lambda: float(compiled(values))


def late_step() -> Callable[[], float]:
    ctypes.CDLL("libcuda.so.1")
    import torch  # noqa: F401 - importing takes long, and does not start CUDA

    Path("pid").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    return torch_step()


def main() -> None:
    step = {"torch": torch_step, "jax": jax_step, "late": late_step}[sys.argv[1]]()
    expected = step()
    Path("pid").touch()
    steps = 0
    wrong = 0
    while not Path("end").exists():
        steps += 1
        wrong += step() != expected
    # PyTorch aborts if Python shuts down before the autograd thread has let go of the last pass.
    time.sleep(0.2)
    print(f"steps={steps} wrong={wrong}")


if __name__ == "__main__":
    main()
