"""A CuPy solver puts its damping into a kernel's source, so each new value is compiled. The twin passes it in."""

import os
import timeit

import cupy
from harness import IS_MENDED, measure, wait_for_turn

SOURCE = """
extern "C" __global__ void relax(float* field, float damping) {
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  float value = field[cell];
  for (int sweep = 0; sweep < 40000; sweep++) value = fmaf(value, DAMPING, 1.0f);
  field[cell] = value;
}
"""
BLOCKS = 16384
THREADS = 256
STEPS = 180
COMPILING_S = 0.5


def source_with(damping: float) -> str:
    return SOURCE.replace("DAMPING", f"{damping:.6f}f")


def compile_s(damping: float) -> float:
    return timeit.timeit(cupy.RawKernel(source_with(damping), "relax").compile, number=1)


# An earlier run must not have left the kernels in a cache on the disk.
os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUDA_CACHE_DISABLE="1")

wait_for_turn()
field = cupy.empty(BLOCKS * THREADS, dtype=cupy.float32)
# The compiler's speed differs between releases, so it sets how often the damping changes.
stages = max(3, round(COMPILING_S / min(compile_s(damping) for damping in (0.1, 0.2, 0.3))))
field.data.memset(0, field.nbytes)
residuals: list[float] = []


def step(index: int) -> None:
    damping = 0.5 + (index * stages // STEPS) / 1000
    source = SOURCE.replace("DAMPING", "damping") if IS_MENDED else source_with(damping)
    arguments = (field, cupy.float32(damping))
    cupy.RawKernel(source, "relax")((BLOCKS,), (THREADS,), arguments)  # planted: baked_constant
    residuals.append(float(field[0].get()))


measure(step, STEPS, cupy.cuda.runtime.deviceSynchronize)
