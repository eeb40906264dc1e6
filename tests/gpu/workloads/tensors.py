"""PyTorch programs whose use of memory is known.

Usage: tensors.py phases         trains, and prints PyTorch's own figures as JSON at an NVTX mark after each phase
       tensors.py leak           keeps a tensor each step, until it runs out of its share of the GPU
       tensors.py caught         asks for far too much once, catches the error and goes on
       tensors.py cache          answers ever longer requests, each with a key-value cache of its own
       tensors.py late           holds weights, and allocates more once the file `go` appears
       tensors.py churn LIBRARY  allocates 100 million times through allocator.cpp, and prints how its RAM has grown
"""

import ctypes
import json
import sys
import time
from collections import Counter
from pathlib import Path

import torch

MIB = 1 << 20

# The longest time from one of the probe's tables to the next, and a little more.
TABLE_PERIOD_S = 1.4


def network() -> torch.nn.Module:
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(2048, 2048), torch.nn.GELU())]
    return torch.nn.Sequential(*layers).cuda()  # line: weights


def train(model: torch.nn.Module, optimiser: torch.optim.Optimizer, rows: int = 4096) -> torch.Tensor:
    batch = torch.randn(rows, 2048, device="cuda")
    output: torch.Tensor = model(batch)
    output.square().mean().backward()
    optimiser.step()
    optimiser.zero_grad()
    return output


def bytes_by_line() -> Counter[int]:
    """What PyTorch's own snapshot has for each line of this file."""
    lines: Counter[int] = Counter()
    for segment in torch.cuda.memory._snapshot()["segments"]:
        for block in segment["blocks"]:
            own = [frame["line"] for frame in block["frames"] if frame["filename"] == __file__]
            if block["state"] == "active_allocated" and own:
                lines[own[0]] += block["size"]
    return lines


def report(phase: str) -> None:
    figures = {
        "phase": phase,
        "allocated": torch.cuda.memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
        "lines": bytes_by_line(),
    }
    time.sleep(TABLE_PERIOD_S)
    torch.cuda.nvtx.mark(phase)
    print(json.dumps(figures), flush=True)


def phases() -> None:
    torch.cuda.memory._record_memory_history(stacks="python")
    model = network()
    optimiser = torch.optim.AdamW(model.parameters())
    for rows in (4096, 1000, 7777, 4096):
        train(model, optimiser, rows)
    report("trained")

    kept = [train(model, optimiser).detach().double() for _ in range(3)]
    with torch.cuda.stream(torch.cuda.Stream()):
        kept.append(torch.zeros(123_457, 33, device="cuda"))
    loss = model(torch.randn(20_000, 2048, device="cuda")).sum()
    report("forward")

    del loss, kept[0]
    torch.cuda.empty_cache()
    report("emptied")


def leak() -> None:
    torch.cuda.set_per_process_memory_fraction(8192 * MIB / torch.cuda.mem_get_info()[1])
    model = network()
    optimiser = torch.optim.AdamW(model.parameters())
    history = []
    while True:
        history.append(train(model, optimiser).detach().clone())  # line: leak
        time.sleep(0.02)


def caught() -> None:
    model = network()
    optimiser = torch.optim.AdamW(model.parameters())
    for step in range(100):
        train(model, optimiser)
        time.sleep(0.01)
        if step == 50:
            try:
                torch.empty(1 << 40, dtype=torch.uint8, device="cuda")  # line: too much
            except torch.OutOfMemoryError:
                print("caught")


def cache() -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(hidden_size=2048, intermediate_size=4096, num_hidden_layers=4, num_attention_heads=16)
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).bfloat16().eval()
    torch.backends.cuda.enable_cudnn_sdp(False)
    for tokens in (50, 100, 200, 400, 900):
        prompt = torch.randint(0, 32000, (16, 64), device="cuda")
        model.generate(prompt, max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False, pad_token_id=0)
        time.sleep(0.2)


def late() -> None:
    weights = torch.ones(64 * MIB, dtype=torch.uint8, device="cuda")
    Path("pid").touch()
    while not Path("go").exists():
        weights.add_(1)
        time.sleep(0.01)
    more = torch.ones(48 * MIB, dtype=torch.uint8, device="cuda")  # line: late
    print(f"allocated={torch.cuda.memory_allocated()} reserved={torch.cuda.memory_reserved()}", flush=True)
    time.sleep(TABLE_PERIOD_S)
    Path("allocated").touch()
    while not Path("end").exists():
        more.add_(1)
        time.sleep(0.01)


def resident_mib() -> float:
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmRSS"].split()[0]) / 1024


def churn(library: str) -> None:
    torch.ones(1, device="cuda")
    shims = ctypes.CDLL("libtorch_cuda.so")
    functions = shims.aoti_torch_cuda_caching_allocator_raw_alloc, shims.aoti_torch_cuda_caching_allocator_raw_delete
    sizes = []
    began = time.perf_counter()
    for _ in range(100):
        ctypes.CDLL(library).churn(ctypes.c_long(1_000_000), *functions)
        sizes.append(resident_mib())
    print(f"growth_mib={max(sizes) - sizes[9]} seconds={time.perf_counter() - began}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
