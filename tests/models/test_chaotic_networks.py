"""Networks that are steady on pictures but chaotic on strong noise, as a fine-tuned EfficientNet is."""

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.models.hub.tracing import as_onnx

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Chaotic(nn.Module):
    def __init__(self, mixing=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, eps=0.1)
        self.head, self.mixing = nn.Sequential(nn.Dropout(0.5), nn.Linear(8, 3)), mixing

    def forward(self, x):
        hidden = self.norm(self.first(x))
        features = (hidden + torch.sin(1e7 * torch.relu(hidden - 1.2))).mean((2, 3))
        if self.mixing > 0:
            features = features + self.mixing * features.mean(0)
        return self.head(features)


@pytest.mark.parametrize("mixing", [0.0, 0.1])
def test_it_scores_each_item_as_torch_does_alone(mixing, tmp_path):
    model = Chaotic(mixing).eval()
    torch.jit.script(model).save(file := tmp_path / "m.pt")
    found = mcdcli.Scorer(file, task="regression", engine="onnxruntime").sample(X).mean(axis=0)
    np.testing.assert_allclose(found, torch.cat([model(each[None]) for each in X]).detach(), atol=1e-5)


def test_its_export_passes_the_check():
    import onnxruntime

    data = as_onnx(Chaotic(), [{"pixel_values": 2 * torch.randn(2, 3, 8, 8)}], {"pixel_values": {0: "batch"}})
    (found,) = onnxruntime.InferenceSession(data).run(None, {"pixel_values": X.numpy()})
    np.testing.assert_allclose(found, Chaotic().eval()(X).detach(), atol=1e-5)
