"""A declaration gives the very tensor that its own library makes of a picture."""

import json

import numpy as np
import pytest
from PIL import Image

from mcdcli.inputs.kinds import open_source
from mcdcli.inputs.source import InMemory, Opening
from mcdcli.models.metadata.sources import statements_of
from mcdcli.settings import Settings
from mcdcli.types import InputSpec

_random = np.random.default_rng(0)
PICTURES = [
    Image.fromarray(_random.integers(0, 256, (*size, 3), np.uint8)) for size in ((61, 90), (75, 47), (20, 23))
]
SQUARE = {"height": 32, "width": 32}


def declared(folder):
    (statement,) = (each for each in statements_of(folder / "model.onnx") if each.topic == "pictures")
    return statement


def tensors(folder):
    assert declared(folder).obstacle is None
    settings = Settings().with_layer("model", declared(folder).values)
    source = open_source(
        Opening([InMemory("images", PICTURES, "these")], [InputSpec((3, None, None))], settings)
    )
    return next(source.shards(8)).load().x.arrays[0]


@pytest.mark.parametrize(
    ("model_type", "written"),
    [
        *(
            (each, {"do_resize": True})
            for each in ("beit", "bit", "clip", "convnext", "deit", "efficientnet", "levit")
        ),
        *(
            (each, {"do_resize": True})
            for each in ("mobilenet_v1", "mobilenet_v2", "poolformer", "pvt", "segformer")
        ),
        *((each, {"do_resize": True}) for each in ("siglip", "vit", "swin", "dinov2", "regnet")),
        ("resnet", {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875}),
        (
            "vit",
            {
                "size": {"height": 24, "width": 40},
                "image_mean": [0.1, 0.2, 0.3],
                "image_std": [0.5, 0.4, 0.3],
            },
        ),
        ("vit", {"size": 32, "do_rescale": False, "do_normalize": False}),
        ("vit", {"size": 32, "do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("vit", {"size": 32, "do_normalize": False, "rescale_factor": 1 / 127.5}),
        ("vit", {"image_processor_type": "DeiTImageProcessor", "size": 39, "crop_size": 32}),
        ("clip", {"size": 40, "crop_size": {"height": 24, "width": 33}}),
        ("mobilevit", {"size": 36, "crop_size": 32, "resample": 2}),
        (
            "efficientnet",
            {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False},
        ),
    ],
)
def test_as_transformers(tmp_path, model_type, written):
    transformers = pytest.importorskip("transformers")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(written))
    wanted = transformers.AutoImageProcessor.from_pretrained(tmp_path)(
        PICTURES, return_tensors="np"
    ).pixel_values
    # Without AVX2, torchvision does bilinear resizing in floats, which moves some pixels by one level.
    gaps = np.abs(tensors(tmp_path) - wanted) / np.ptp(wanted)
    assert gaps.max() < (1e-5 if has_avx2() else 1.5 / 255)


def has_avx2():
    import torch

    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


@pytest.mark.parametrize(
    "given",
    [
        {"crop_pct": 0.95, "interpolation": "bicubic", "mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]},
        {"crop_pct": 1.0, "interpolation": "bilinear", "mean": [0, 0, 0], "std": [1, 1, 1]},
        {"crop_pct": 0.9, "crop_mode": "squash"},
        {"crop_pct": 1.0, "crop_mode": "squash", "input_size": [3, 24, 40]},
        {},
    ],
)
def test_as_timm(tmp_path, given):
    timm = pytest.importorskip("timm")
    given = {"input_size": [3, 32, 32]} | given
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": given}))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=given))
    np.testing.assert_allclose(tensors(tmp_path), np.stack([transform(each) for each in PICTURES]), atol=1e-5)


def test_timms_imagenet_names_need_its_tag(tmp_path):
    timm = pytest.importorskip("timm")

    def names(tag):
        config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": {"tag": tag}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return statements_of(tmp_path / "model.onnx")[0].values.get("classes")

    found, wanted = names("a1_in1k"), timm.data.ImageNetInfo().label_descriptions()
    assert [name.partition(" (")[0] for name in found] == wanted and names("mine") is None


@pytest.mark.parametrize(
    ("name", "written", "obstacle"),
    [
        ("preprocessor_config.json", {"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        ("preprocessor_config.json", {"image_processor_type": "ViTImageProcessor", "do_pad": True}, "do_pad"),
        (
            "preprocessor_config.json",
            {"image_processor_type": "ViTImageProcessor", "do_resize": False},
            "size",
        ),
        (
            "preprocessor_config.json",
            {"image_processor_type": "CLIPImageProcessor", "do_center_crop": False},
            "prop",
        ),
        (
            "preprocessor_config.json",
            {"image_processor_type": "CLIPImageProcessor", "crop_size": 300},
            "crop of 300",
        ),
        (
            "preprocessor_config.json",
            {"image_processor_type": "ViTImageProcessor", "size": "big"},
            "cannot be read",
        ),
        ("preprocessor_config.json", {"size": 224, "do_center_crop": True}, "no image_processor_type"),
        ("preprocessor_config.json", [1], "cannot be read"),
        ("config.json", {"pretrained_cfg": {"crop_mode": "border"}}, "border"),
        ("config.json", {"pretrained_cfg": {"input_size": [3, 24, 40]}}, "oblong"),
        ("config.json", {"pretrained_cfg": {"interpolation": "random"}}, "--interpolation"),
    ],
)
def test_what_cannot_be_followed_says_why(tmp_path, name, written, obstacle):
    (tmp_path / name).write_text(json.dumps(written))
    assert obstacle in declared(tmp_path).obstacle
