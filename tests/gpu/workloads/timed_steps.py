"""Runs a model's steps for a time, and prints what each took. Nsight Compute is told to profile the sixth alone.

Usage: timed_steps.py train|llama|resnet SECONDS
"""

import json
import sys
import time

import models
import torch


def language_model() -> models.Step:
    from transformers import LlamaConfig, LlamaForCausalLM

    # Four layers have all of its kernels, and spare Nsight Compute the rest.
    config = LlamaConfig(hidden_size=1024, intermediate_size=2816, num_hidden_layers=4, num_attention_heads=16)
    with torch.device("cuda"):
        model, tokens = LlamaForCausalLM(config), torch.randint(config.vocab_size, (8, 1024))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    def step() -> float:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def main(kind: str, seconds: float) -> None:
    step, times = language_model() if kind == "llama" else models.build(kind), list[float]()
    while len(times) < 6 or sum(times[6:]) < seconds:
        if len(times) == 5:
            torch.cuda.profiler.start()
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
        if len(times) == 6:
            torch.cuda.profiler.stop()
    print(json.dumps(times), f"reserved_mib={torch.cuda.max_memory_reserved() / 2**20}", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
