"""check_module on stock networks in each precision, and on a pretrained language model.

    python benchmarks/models.py [cnn] [lstm] [gru] [transformer] [experts] [--seeds 0 5]
    python benchmarks/models.py --distilgpt2 float32 | bfloat16

Each network is checked as it is, and with one weight's gradient 2% too large. distilgpt2 needs
`transformers`, and a process of its own for its peak memory to mean something.
"""

import argparse
import resource
from collections.abc import Callable
from statistics import median

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from gradcheck_ext.torch import check_module

Loss = Callable[[nn.Module], Tensor]

PRECISIONS = ("float32", "float16", "bfloat16", "autocast")
BATCH, WIDTH, CLASSES = 8, 32, 10
TEXT = "A gradient is checked by moving the weights a little, and seeing how far the loss moves."


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(64, CLASSES)),
    )


class Sequence(nn.Module):
    """Classifies a sequence by what `body` makes of it."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(WIDTH, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        states = self.body(x)
        return self.head((states[0] if isinstance(states, tuple) else states).mean(1))


def transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.1, batch_first=True)
    return Sequence(nn.TransformerEncoder(layer, 2))


class Experts(nn.Module):
    """Each token goes to two of four."""

    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, 4)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(4)
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        shares, chosen = self.router(tokens).softmax(-1).topk(2)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            update = shares[rows, ranks, None] * expert(x.flatten(0, 1)[rows])
            tokens = tokens.index_add(0, rows, update.to(x.dtype))
        return tokens.view_as(x)


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "cnn": cnn,
    "lstm": lambda: Sequence(nn.LSTM(WIDTH, WIDTH, 2, batch_first=True)),
    "gru": lambda: Sequence(nn.GRU(WIDTH, WIDTH, 2, batch_first=True)),
    "transformer": transformer,
    "experts": lambda: Sequence(Experts()),
}


def make(name: str, precision: str, seed: int, is_wrong: bool) -> tuple[nn.Module, Loss]:
    torch.manual_seed(seed)
    dtype = getattr(torch, precision.replace("autocast", "float32"))
    model = NETWORKS[name]().to(dtype)
    x = torch.randn((BATCH, 3, 16, 16) if name == "cnn" else (BATCH, 12, WIDTH)).to(dtype)
    labels = torch.randint(CLASSES, (BATCH,))
    if is_wrong:
        weights = [one for one in model.parameters() if one.ndim > 1]
        weights[seed % len(weights)].register_hook(lambda gradient: 1.02 * gradient)

    def loss(model: nn.Module) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            return cross_entropy(model(x).float(), labels)

    return model, loss


def score(name: str, precision: str, seeds: range) -> str:
    right, wrong = (
        [check_module(*make(name, precision, seed, is_wrong), seed=seed) for seed in seeds]
        for is_wrong in (False, True)
    )
    evaluations = [report.evaluations for report in right]
    return (
        f"{name:12}{precision:10}{sum(map(bool, right)):>7}/{len(seeds)}"
        f"{sum(report.status == 'fail' for report in wrong):>9}/{len(seeds)}"
        f"{median(evaluations):>12.0f} ({max(evaluations):>4})"
        f"{median(report.resolution for report in right):>12.2g}"
    )


def distilgpt2(precision: str) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, precision))
    ids = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    model(ids, labels=ids).loss.backward()
    model.zero_grad()
    training = peak_gigabytes()
    report = check_module(model, lambda model: model(ids, labels=ids).loss)
    print(report)
    print(
        f"\n{precision}: {report.status} in {report.evaluations} forward passes, at a resolution "
        f"of {report.resolution:.2g}. Peak memory {peak_gigabytes():.1f} GB, and {training:.1f} GB "
        "for a backward pass alone."
    )


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 5), metavar=("FIRST", "END"))
    parser.add_argument("--distilgpt2", choices=("float32", "bfloat16"))
    arguments = parser.parse_args()
    if arguments.distilgpt2:
        return distilgpt2(arguments.distilgpt2)
    print(f"{'':19}right passes  wrong fails  evaluations (most)  resolution")
    for name in arguments.networks:
        for precision in PRECISIONS:
            print(score(name, precision, range(*arguments.seeds)), flush=True)


if __name__ == "__main__":
    main()
