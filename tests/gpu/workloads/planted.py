"""Ordinary jobs without NVTX, each with one line to change. A comment `planted: JOB` marks that line.

Usage: planted.py train|loader|serve|compile|graph
"""

import gc
import importlib
import sys
import threading
from pathlib import Path
from typing import Any

import torch

BATCH = 128


class Photos:
    def __init__(self, count: int, is_augmented: bool) -> None:
        import numpy

        self.count = count
        self.is_augmented = is_augmented
        self.pixels = numpy.random.randint(0, 255, (224, 224, 3), dtype=numpy.uint8)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import numpy
        from PIL import Image, ImageFilter

        image = Image.fromarray(self.pixels)
        if self.is_augmented:
            image = image.filter(ImageFilter.GaussianBlur(2)).rotate(index % 30, Image.BICUBIC)  # planted: loader
        return torch.from_numpy(numpy.array(image)).permute(2, 0, 1), index % 10


def train(steps: int, is_augmented: bool) -> None:
    import torchvision

    annotations = [{"path": [str(index)], "boxes": [[index]]} for index in range(0 if is_augmented else 500_000)]
    photos = Photos(steps * BATCH, is_augmented)
    loader = torch.utils.data.DataLoader(photos, BATCH, num_workers=4, pin_memory=True)
    model = torchvision.models.resnet50(num_classes=10).cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    for step, (images, labels) in enumerate(loader):
        with torch.autocast("cuda"):
            scores = model(images.cuda(non_blocking=True).float() / 255)
            loss = torch.nn.functional.cross_entropy(scores, labels.cuda(non_blocking=True))
        optimizer.zero_grad()
        loss.backward()  # planted: backward
        optimizer.step()
        if step % 25 == 17 and annotations:
            gc.collect()  # planted: train
        if step == 5:
            Path("warm").touch()
    torch.cuda.synchronize()


def serve() -> None:
    """Each request has a thread of its own. One of them bans tokens, with a launch for each."""
    from transformers import LlamaConfig, LlamaForCausalLM

    def ban(_: Any, scores: Any) -> Any:
        for token in range(1500):
            scores[0, token] = -1e4  # planted: serve
        return scores

    def answer(processors: list[Any]) -> None:
        prompt = torch.randint(0, 32000, (1, 64), device="cuda")
        model.generate(prompt, max_new_tokens=32, min_new_tokens=32, pad_token_id=0, logits_processor=processors)

    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device("cuda"):
        config = LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=8, num_attention_heads=16)
        model = LlamaForCausalLM(config).bfloat16().eval()
    for request in range(6):
        thread = threading.Thread(target=answer, args=([ban] if request else [],))
        thread.start()
        thread.join()


def recompile() -> None:
    # Importing the compiler takes seconds, which would otherwise pass after CUDA has started.
    importlib.import_module("torch._inductor.compile_fx")
    layers = [torch.nn.LayerNorm(1024), torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)]
    model = torch.nn.Sequential(*layers).cuda().bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    compiled = torch.compile(model, mode="reduce-overhead")
    for step in range(600):
        rows = 5000 if step == 300 else 8192
        batch = torch.randn(rows, 1024, device="cuda", dtype=torch.bfloat16)
        output = compiled(batch)  # planted: compile
        output.float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


def graph() -> None:
    values = torch.ones(1000, device="cuda")
    values.sqrt().erf()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        roots = values.sqrt()  # planted: sqrt
        copy = roots.clone()
        with torch.cuda.nvtx.range("layer 2"):
            copy.erf()  # planted: erf
    for _ in range(100):
        captured.replay()
    torch.cuda.synchronize()


if __name__ == "__main__":
    if sys.argv[1] in ("train", "loader"):
        train(150 if sys.argv[1] == "train" else 80, is_augmented=sys.argv[1] == "loader")
    else:
        {"serve": serve, "compile": recompile, "graph": graph}[sys.argv[1]]()
