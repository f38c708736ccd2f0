"""How far a model folder's probabilities, with dropout off, lie from those of its own library.

python -m benchmarks.folders PHOTOGRAPHS FOLDER...
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import mcdcli
from mcdcli.sampling.sampler import Keep


def without_dropout(folder, inputs, **settings):
    """The class names, and (N, K) probabilities of the plain pass that `evaluate` compares with."""
    pipeline = mcdcli.Scorer(folder, dropout=0.2, per_class=True, **settings)._pipeline
    source = pipeline.open([str(inputs)])
    sampler = pipeline.model.bind(source.shapes)
    plain = (sampler.run(shard.load().x, Keep(plain=True)).plain for shard in source.shards(8))
    return sampler.task.names, np.concatenate([each.class_mean for each in plain])


def by_its_library(folder, photographs):
    import timm
    import torch
    import transformers

    pictures = (Image.open(each).convert("RGB") for each in sorted(photographs.iterdir()))
    with torch.no_grad():
        if "pretrained_cfg" in json.loads((folder / "config.json").read_text()):
            model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
            prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            names = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset(model)).label_descriptions()
            logits = [model(prepare(each)[None]) for each in pictures]
        else:
            model = transformers.AutoModelForImageClassification.from_pretrained(folder, use_kernels=False)
            prepare, names = transformers.AutoImageProcessor.from_pretrained(folder), model.config.id2label
            logits = [model(**prepare(each, return_tensors="pt")).logits for each in pictures]
    return [names[at] for at in range(len(names))], torch.cat(logits).softmax(1).numpy()


def main(photographs, *folders):
    for folder in folders:
        (ours, found), (theirs, wanted) = (
            without_dropout(folder, photographs),
            by_its_library(folder, photographs),
        )
        named = sum(a in (b, f"{b} ({at})") for at, (a, b) in enumerate(zip(ours, theirs, strict=True)))
        same = (found.argmax(1) == wanted.argmax(1)).sum()
        print(
            f"{folder.name}: largest gap {np.abs(found - wanted).max():.1e}; same answer on {same} of "
            f"{len(found)}; {named} of {len(theirs)} names"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
