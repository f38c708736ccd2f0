"""What one would write without mcdcli: python -m benchmarks.by_hand table|images FOLDER INPUT OUTPUT THREADS"""

import sys
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from torchvision import transforms

from benchmarks.networks import loaded, plain_loop, probabilities, with_dropout_on


class Photographs(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], side: int = 224) -> None:
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.paths = paths
        self.prepare = transforms.Compose([transforms.Resize((side, side)), transforms.ToTensor(), normalise])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: int) -> torch.Tensor:
        return self.prepare(Image.open(self.paths[at]).convert("RGB"))


def main(kind: str, folder: Path, source: Path, output: Path, threads: int) -> None:
    torch.set_num_threads(threads)
    network = with_dropout_on(loaded("mlp" if kind == "table" else "resnet", folder))
    if kind == "table":
        table = pd.read_csv(source)
        ids, batches = table.pop("id"), torch.tensor(table.to_numpy(), dtype=torch.float32).split(1024)
    else:
        ids = sorted(source.rglob("*.jpg"))
        batches = torch.utils.data.DataLoader(Photographs(ids), batch_size=4, num_workers=threads)
    with torch.inference_mode():
        found = [torch.std_mean(probabilities(plain_loop(network, x)), dim=0, correction=0) for x in batches]
        std, mean = (torch.cat(parts) for parts in zip(*found, strict=True))
    write_results(ids, std, mean, output)


def write_results(ids, std: torch.Tensor, mean: torch.Tensor, output: Path) -> None:
    mean, top = mean.max(dim=1)
    std = std.gather(1, top[:, None])[:, 0]
    pd.DataFrame({"id": ids, "mean": mean, "std": std, "refer": std > 0.1}).to_csv(output, index=False)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:5]), int(sys.argv[5]))
