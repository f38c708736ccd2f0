"""Small networks, each way of exporting them, and a slow reference that scores them in plain torch."""

import copy
import math
import warnings

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mcdcli.models.network import Network
from mcdcli.sampling.masks import MaskKey, draw_masks
from mcdcli.settings import Settings

DROPOUT_MODULES = (
    nn.modules.dropout._DropoutNd,
    nn.MultiheadAttention,
    nn.TransformerEncoderLayer,
    nn.RNNBase,
)


def mlp(outputs=3, rate=0.3):
    layers = [nn.Linear(6, 16), nn.ReLU(), nn.Dropout(rate), nn.Linear(16, 16), nn.ReLU(), nn.Dropout(rate)]
    return nn.Sequential(*layers, nn.Linear(16, outputs))


class Cnn(nn.Module):
    """BatchNorm, and dropout as a channel module, a function and an in-place module."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.channels = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout2d(0.25)
        self.hidden, self.drop, self.out = nn.Linear(72, 16), nn.Dropout(0.4, inplace=True), nn.Linear(16, 4)

    def forward(self, x):
        x = self.channels(functional.max_pool2d(self.norm(self.conv(x)).relu(), 2))
        x = functional.dropout(x.view(x.size(0), -1), 0.2, self.training)
        return self.out(self.drop(self.hidden(x).tanh() * 1))


class Encoder(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.batch_first = batch_first
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.25, batch_first=batch_first)
        self.out = nn.Linear(8, 3)

    def forward(self, x):
        if self.batch_first:
            return self.out(self.layer(x).mean(1))
        return self.out(self.layer(x.transpose(0, 1)).mean(0))


class Recurrent(nn.Module):
    def __init__(self, cell=nn.LSTM, **options):
        super().__init__()
        self.rnn = cell(8, 8, num_layers=2, dropout=0.4, batch_first=True, **options)
        self.drop, self.out = nn.Dropout(0.1), nn.Linear(16 if options.get("bidirectional") else 8, 3)

    def forward(self, x):
        return self.out(self.drop(self.rnn(x)[0][:, -1]))


class UNet(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU())
        self.bottom = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(6, 8, 3, padding=1), nn.ReLU(), nn.Dropout(0.5)
        )
        self.up, self.out = nn.ConvTranspose2d(8, 6, 2, stride=2), nn.Conv2d(12, classes, 1)

    def forward(self, x):
        skip = self.down(x)
        return self.out(torch.cat([skip, self.up(self.bottom(skip))], 1))


def mobilenet():
    rows, last = torchvision.models.mobilenetv3._mobilenet_v3_conf("mobilenet_v3_small", width_mult=0.5)
    return torchvision.models.MobileNetV3([rows[0], rows[1], rows[2], rows[3]], last // 8, num_classes=4)


def efficientnet():
    row = torchvision.models.efficientnet.MBConvConfig
    rows = [row(1, 3, 1, 16, 8, 1), row(4, 3, 2, 8, 16, 2)]
    return torchvision.models.EfficientNet(rows, dropout=0.3, num_classes=4, last_channel=32)


def vit():
    network = torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 16, 0.2, 0.25, num_classes=4)
    nn.init.normal_(network.heads.head.weight)  # it starts at zero
    return network


def prepared(make, shape, seed=0):
    """A network in eval mode with real BatchNorm statistics and outputs of a useful size, and 7 items."""
    torch.manual_seed(seed)
    network = make()
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
        elif isinstance(module, nn.Linear | nn.RNNBase):
            for weights in (each for each in module.parameters() if each.dim() == 2):
                nn.init.normal_(weights, std=1.5 / math.sqrt(weights.shape[1]))
    with torch.no_grad():
        network.train()(torch.randn(16, *shape) + 0.5)
    return network.eval(), torch.randn(7, *shape)


def with_dropout_active(network):
    """A copy with dropout on and everything else, BatchNorm above all, in eval mode."""
    network = copy.deepcopy(network).eval()
    for module in network.modules():
        module.training = isinstance(module, (*DROPOUT_MODULES, Cnn))
    return network


def _onnx(network, x, path, **options):
    torch.onnx.export(network, (x,), path, input_names=["x"], verbose=False, **options)


def _legacy(network, x, path):
    mode = torch.onnx.TrainingMode.PRESERVE
    options = {
        "training": mode,
        "do_constant_folding": False,
        "dynamic_axes": {"x": [0]},
        "opset_version": 17,
    }
    network = with_dropout_active(network)
    for module in network.modules():
        module.training &= not isinstance(module, nn.RNNBase)  # or the exporter refuses
    _onnx(network, x, path, dynamo=False, **options)


def _exported(network, x, path, dynamic):
    shapes = ({0: torch.export.Dim.AUTO},) if dynamic else None
    with open(path, "wb") as file:
        torch.export.save(torch.export.export(network, (x,), dynamic_shapes=shapes), file)


def _traced_in_training(network, x, path):
    network = copy.deepcopy(network).train()
    for module in network.modules():
        module.momentum = 0.0  # or tracing itself would move the stored statistics
        module.training = module.training and not isinstance(module, torchvision.ops.StochasticDepth)
    torch.jit.trace(network, x, check_trace=False).save(path)


ROUTES = {
    "scripted": lambda network, x, path: torch.jit.script(network).save(path),
    "traced": lambda network, x, path: torch.jit.trace(network, x, check_trace=False).save(path),
    "traced-training": _traced_in_training,
    "pt2-fixed": lambda network, x, path: _exported(network, x, path, dynamic=False),
    "pt2-active": lambda network, x, path: _exported(with_dropout_active(network), x, path, dynamic=True),
    "onnx-legacy": _legacy,
    "onnx-dynamo": lambda network, x, path: _onnx(
        with_dropout_active(network), x, path, dynamo=True, dynamic_shapes=({0: torch.export.Dim.AUTO},)
    ),
}


def described(path, **settings):
    return Network(path, Settings(**settings), threads=1).description


def export(network, x, folder, route="scripted"):
    path = folder / f"{route}.model"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ROUTES[route](network, x[:2], str(path))
    return path


class _GivenMasks(TorchFunctionMode):
    """Replaces each call of a dropout function with the next site's mask."""

    def __init__(self, masks_for):
        super().__init__()
        self._masks_for, self._site = masks_for, 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func not in (functional.dropout, functional.dropout2d) or not kwargs["p"]:
            return func(*args, **kwargs)
        x, rate = args[0], kwargs["p"]
        shape = x.shape if func is functional.dropout else (*x.shape[:2], 1, 1)
        kept = self._masks_for(self._site, math.prod(shape), rate)
        self._site += 1
        return x * torch.from_numpy(kept).reshape(shape) / (1 - rate)


def slow_passes(network, x, passes=20, seed=0, member=0):
    """(T, B, ...) raw outputs: the whole network, once for each item and pass, under mcdcli's masks."""
    drawn = {}

    def one(item, at):
        def masks_for(site, units, rate):
            if site not in drawn:
                drawn[site] = list(draw_masks(MaskKey(seed, passes, member, site, units, rate)))
            return drawn[site][at]

        with torch.no_grad(), _GivenMasks(masks_for):
            return network(item[None].clone())[0].numpy()

    return np.array([[one(item, at) for item in x] for at in range(passes)])
