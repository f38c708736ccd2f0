"""The research heads of studies.py: small dropout networks on a frozen ResNet-18, with rates to choose."""

import torch
from retinopathy.prepare import GRADES
from torch import nn
from torchvision import transforms

as_input = transforms.Compose(
    [
        transforms.Resize((224, 224)),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def load_trunk():
    import timm  # slow to import, and not needed where the features are already stored

    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


@torch.no_grad()
def features_of(trunk, pictures):
    """(N, 512). The trunk is frozen, so this runs once and the head trains in a second."""
    return torch.cat([trunk(as_input(picture.convert("RGB"))[None]) for picture in pictures])


def make_head(first_rate, last_rate):
    """A rate of 0 leaves that dropout out."""
    first, last = (nn.Dropout(rate) if rate else nn.Identity() for rate in (first_rate, last_rate))
    standardise = nn.BatchNorm1d(512, eps=1e-4, affine=False)
    return nn.Sequential(
        standardise, first, nn.Linear(512, 128), nn.ReLU(), last, nn.Linear(128, len(GRADES))
    )


def train_head(head, features, grades, steps=200):
    head[0].running_mean, head[0].running_var = features.mean(0), features.var(0)
    head.train()[0].eval()
    optimizer = torch.optim.AdamW(head.parameters(), 5e-4, weight_decay=0.1)
    for _ in range(steps):
        rows = torch.randperm(len(grades))[:64]
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(features[rows]), grades[rows]).backward()
        optimizer.step()
    return head.eval()
