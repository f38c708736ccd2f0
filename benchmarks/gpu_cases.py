"""The networks and items of the GPU benchmark. The peers' environment imports this too, so it needs only torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import torchvision
from torch import nn

from benchmarks.networks import conv_blocks, mlp

_PROTOTYPES = 5


def resnet() -> nn.Sequential:
    *layers, last = torchvision.models.resnet50().children()
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5), nn.Linear(last.in_features, 5))


def small_resnet() -> nn.Sequential:
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Dropout(0.5), nn.Linear(4, 5))


def small_blocks() -> nn.Sequential:
    return nn.Sequential(*conv_blocks()[:5], nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    items: int  # for mcdcli,
    peer_items: int  # and for a peer: about a second's work
    batch_sizes: tuple[int, ...]  # each peer gets its best of these
    least: tuple[float, float]  # the speed-ups wanted, in float32 and in float16
    formats: tuple[str, ...] = (".onnx",)
    task: str = "multiclass"


_vit = partial(torchvision.models.VisionTransformer, dropout=0.1, num_classes=_PROTOTYPES)
CASES = {
    "resnet": Case(
        "ResNet-50, head dropout", resnet, (3, 224, 224), 8192, 512, (64, 256), (9, 30), (".onnx", ".pt")
    ),
    "blocks": Case("Conv blocks", conv_blocks, (3, 96, 96), 16384, 4096, (256, 1024), (1.4, 4)),
    "vit": Case(
        "ViT-B/16, dropout in every block",
        partial(_vit, 224, 16, 12, 12, 768, 3072),
        (3, 224, 224),
        256,
        64,
        (64,),
        (1, 1),
    ),
    "mlp": Case("MLP", mlp, (30,), 1 << 23, 1 << 22, (1 << 15, 1 << 17), (1, 1), task="binary"),
}
_SMALL_NETWORKS = {
    "resnet": small_resnet,
    "blocks": small_blocks,
    "vit": partial(_vit, 16, 8, 1, 2, 8, 16),
    "mlp": mlp,
}


def case_of(name: str, small: bool) -> Case:
    if not small:
        return CASES[name]
    shape = (30,) if name == "mlp" else (3, 16, 16)
    return replace(
        CASES[name], make=_SMALL_NETWORKS[name], shape=shape, items=10, peer_items=4, batch_sizes=(4,)
    )


def items_of(case: Case, count: int) -> torch.Tensor:
    """Return noisy copies of five prototypes. Every fifth item lies halfway between two, and so is doubtful."""
    generator = torch.Generator().manual_seed(0)
    prototypes, distinct = torch.randn(_PROTOTYPES, *case.shape, generator=generator), min(count, 320)
    own = torch.randint(_PROTOTYPES, (distinct,), generator=generator)
    other = torch.where(torch.arange(distinct) % 5 == 4, (own + 1) % _PROTOTYPES, own)
    own[:_PROTOTYPES] = other[:_PROTOTYPES] = torch.arange(_PROTOTYPES)[:distinct]
    x = (prototypes[own] + prototypes[other]) / 2 + 0.05 * torch.randn(
        distinct, *case.shape, generator=generator
    )
    return x[torch.arange(count) % distinct]


def made(case: Case) -> nn.Module:
    """Return the network with random weights, in eval mode."""
    torch.manual_seed(0)
    network, x = case.make(), items_of(case, _PROTOTYPES)
    with torch.no_grad():
        if isinstance(network, torchvision.models.VisionTransformer):
            # Items stop early only where the model is sure, so its last layer is fitted to the prototypes.
            last, network.heads.head = network.heads.head, nn.Identity()
            last.weight.copy_(30 * torch.linalg.pinv(network.eval()(x)).T)
            network.heads.head = last
        for module in network.modules():
            module.momentum = 1.0
        network.train()(x)  # BatchNorm gets real statistics
    return network.eval()


def loaded(name: str, case: Case, folder: Path) -> nn.Module:
    network = case.make()
    network.load_state_dict(torch.load(folder / f"{name}.weights", weights_only=True))
    return network.eval()
