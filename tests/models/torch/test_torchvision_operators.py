import io

import numpy as np
import pandas as pd
import torch
import torchvision
from torch import nn


class Deforming(nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets, self.layer = nn.Conv2d(1, 18, 3), torchvision.ops.DeformConv2d(1, 4, 3)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(4, 1))

    def forward(self, x):
        return self.head(self.layer(x, self.offsets(x)).mean((2, 3)))


def test_a_pt2_file_with_them_scores_in_a_process_that_never_imported_torchvision(tmp_path, shell):
    torch.manual_seed(0)
    model, x = Deforming().eval(), torch.randn(3, 1, 8, 8)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    np.save(tmp_path / "x.npy", x.numpy())
    done = shell("score", tmp_path / "m.pt2", tmp_path / "x.npy", "--task", "regression")
    # Stratified masks keep each unit in exactly half of the passes, so a linear head's mean is the plain answer.
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(done.stdout))["mean"], model(x).detach()[:, 0], atol=1e-5
    )
