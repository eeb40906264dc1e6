"""Runs a model's steps for a time, and prints what each took. Nsight Compute is told to profile the sixth alone."""

import argparse
import json
import time
from pathlib import Path

import models
import torch

# If even the fastest step has taken longer than this, each one has had a pause.
MAX_PLAIN_STEP_S = 0.2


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


def seconds_since_last_pause(times: list[float]) -> float:
    """A step that takes more than twice as long as the fastest one has had a pause."""
    limit = 2 * min(times)
    last_pause = max((number for number, seconds in enumerate(times) if seconds > limit), default=-1)
    return sum(times[last_pause + 1 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["train", "big_batch", "llama", "resnet"])
    parser.add_argument("seconds", type=float, help="how long to go on after the sixth step")
    parser.add_argument("--until-quiet", action="store_true", help="go on until no step has paused for that long")
    parser.add_argument("--after", type=Path, help="leave CUDA alone until this file exists")
    options = parser.parse_args()

    if options.after:
        # The import takes many seconds, in which another process can use the GPU.
        import torchvision  # noqa: F401

        while not options.after.exists():
            time.sleep(0.02)

    step = language_model() if options.model == "llama" else models.build(options.model)
    times: list[float] = []

    def is_done() -> bool:
        if len(times) < 6 or sum(times[6:]) < options.seconds:
            return False
        if options.until_quiet:
            return seconds_since_last_pause(times) >= options.seconds and min(times) < MAX_PLAIN_STEP_S
        return True

    while not is_done():
        if len(times) == 5:
            torch.cuda.profiler.start()
            # A profiler gets ready at its first kernel, and that time is not the step's.
            torch.ones(1, device="cuda").item()
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
        if len(times) == 6:
            torch.cuda.profiler.stop()
    print(json.dumps(times), f"reserved_mib={torch.cuda.max_memory_reserved() / 2**20}", sep="\n")


if __name__ == "__main__":
    main()
