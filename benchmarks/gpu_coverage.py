"""Hold the GPU engine against ONNX Runtime, with no GPU: python -m benchmarks.gpu_coverage [MODEL ...]

A MODEL is a file, a folder, timm:NAME or torchvision:NAME; the default is a list of the last two kinds, with random
weights. Each runs for real on the CPU, and then on fake CUDA tensors, where its transfers are counted.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision

from benchmarks.networks import export_onnx, with_dropout_on
from mcdcli.errors import McdcliError
from mcdcli.inputs.text.roles import looks_like_text
from mcdcli.models.network import open_on_cpu
from mcdcli.models.probing import trial_of
from mcdcli.sampling.loaded_model import LoadedModel
from mcdcli.sampling.sampler import Keep
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH, Tensors
from tests.models.gpu.fake_cuda import transfers_of

TORCHVISION = "convnext_tiny densenet121 efficientnet_b0 googlenet mnasnet0_5 mobilenet_v3_small"
TORCHVISION += " regnet_y_400mf resnet18 shufflenet_v2_x0_5 squeezenet1_1 swin_t"
TIMM = "coatnet_nano_rw_224 convnextv2_atto deit_tiny_patch16_224 edgenext_xx_small efficientformerv2_s0"
TIMM += " eva02_tiny_patch14_224 ghostnet_050 levit_128s mobilevit_xxs nf_regnet_b0 poolformer_s12 pvt_v2_b0"
TIMM += " resmlp_12_224 resnest14d tf_efficientnet_lite0 xcit_nano_12_p16_224"
MODELS = [
    *(f"torchvision:{name}" for name in TORCHVISION.split()),
    *(f"timm:{name}" for name in TIMM.split()),
]
PASSES, LIMIT = 3, 1e-4


def exported(name: str, folder: Path) -> Path:
    library, _, architecture = name.partition(":")
    torch.manual_seed(0)
    network = (timm.create_model if library == "timm" else torchvision.models.get_model)(architecture)
    with torch.no_grad():
        for module in network.modules():
            module.momentum = 1.0
        network.train()(torch.randn(4, 3, 224, 224))  # BatchNorm gets real statistics
    network = torch.nn.Sequential(network)  # or the exporter turns its default arguments into tensors
    export_onnx(with_dropout_on(network), torch.randn(2, 3, 224, 224), folder / "model.onnx")
    return folder / "model.onnx"


def compared(path: Path) -> tuple[float, float, tuple[int, int]]:
    """Return the largest difference in a pass's probabilities, and in their logarithms; and the transfers."""
    description = open_on_cpu(path, Settings()).description
    is_text = looks_like_text(description.inputs)
    given = {"passes": PASSES, "task": "multiclass", "dropout": None if description.sites else 0.2}
    given |= {"text_column": "text"} if is_text else {}
    shapes = tuple(
        ANY_LENGTH if is_text else tuple(size or 96 for size in spec.shape) for spec in description.inputs
    )

    def sampler(**settings):
        return LoadedModel(path, Settings(**given, **settings)).bind(shapes)

    plain = sampler(device="cpu")
    x = trial_of(plain.members[0].plan, description, 23)[:2]
    if is_text:
        x = Tensors({name: _as_objects(values) for name, values in x.named.items()})
    expected = plain.sample(x)
    assert np.isfinite(expected).all()
    found = sampler(device="cpu", engine="torch").sample(x)
    gaps = np.abs(found - expected).max(), np.abs(np.log(found + 1e-30) - np.log(expected + 1e-30)).max()
    transfers_of(lambda: sampler(device="cuda", precision="float16"), x, Keep(plain=True, features=True))
    return *gaps, transfers_of(lambda: sampler(device="cuda"), x, Keep())


def _as_objects(rows: np.ndarray) -> np.ndarray:
    return np.fromiter(rows, object, len(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    warnings.simplefilter("ignore")
    print("| Model | Largest difference | In logarithms | Uploads, downloads a batch |\n|---|---|---|---|")
    missed = 0
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            try:
                gap, in_logs, (up, down) = compared(
                    Path(name) if Path(name).exists() else exported(name, Path(folder))
                )
                words, missed = f"{gap:.1e} | {in_logs:.1e} | {up}, {down}", missed + (not gap <= LIMIT)
            except McdcliError as error:
                words, missed = f"{error} | |", missed + 1
        print(f"| {name} | {words} |", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
