"""PyTorch models with random weights, which give the same result on every run.

Usage: models.py resnet|decode|train|big_batch|graph STEPS
"""

import sys
from collections.abc import Callable

import torch

Step = Callable[[], float]
TOKENS = 512


def resnet(batch: int = 1, train: bool = False, frames_on: str = "cpu") -> Step:
    import torchvision

    model = torchvision.models.resnet50().cuda().train(train)
    frames = torch.randn(batch, 3, 224, 224, device=frames_on)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step() -> float:
        with torch.set_grad_enabled(train), torch.autocast("cuda"), torch.cuda.nvtx.range("forward"):
            loss = model(frames.cuda()).float().square().mean()
        if train:
            with torch.cuda.nvtx.range("backward"):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return float(loss.item())

    return step


def decode(tokens: int) -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    # It would plan anew for every length of sequence.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config()).half().eval()
    past, token, length = None, torch.zeros(1, 1, dtype=torch.long, device="cuda"), 0

    def step() -> float:
        nonlocal past, token, length
        with torch.no_grad():
            output = model(token, past_key_values=past if length % tokens else None, use_cache=True)
        past, token, length = output.past_key_values, output.logits[:, -1:].argmax(-1), length + 1
        return float(token.item())

    return step


def graph() -> Step:
    import torchvision

    model = torchvision.models.resnet50().cuda().eval()
    frames, captured = torch.randn(1, 3, 224, 224, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(frames)
        with torch.cuda.graph(captured):
            output = model(frames).square().mean()

    def step() -> float:
        captured.replay()
        return float(output.item())

    # The graph reads the weights and the input, which nothing else would keep alive.
    step.__dict__["inputs"] = (model, frames)
    return step


def build(kind: str, tokens: int = TOKENS) -> Step:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    builders: dict[str, Callable[[], Step]] = {
        "resnet": resnet,
        "train": lambda: resnet(64, train=True),
        "big_batch": lambda: resnet(256, train=True, frames_on="cuda"),
        "decode": lambda: decode(tokens),
        "graph": graph,
    }
    return builders[kind]()


def main(kind: str, steps: int) -> None:
    step, total = build(kind), 0.0
    for _ in range(steps):
        with torch.cuda.nvtx.range("step"):
            total += step()
    print(f"result={total!r}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
