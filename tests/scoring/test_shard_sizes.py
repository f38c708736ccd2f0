import pytest
from torch import nn

from mcdcli.scoring.pipeline import Pipeline
from mcdcli.scoring.shards import shard_size
from mcdcli.settings import load_settings
from tests.models.networks import export, prepared
from tests.scenes import DIGITS, put_digits


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards") / "in"
    put_digits(folder, [f"{number}.png" for number in range(70)])
    return folder


def size_at(passes, model, images, remote=False, **flags):
    pipeline = Pipeline(model, load_settings(model, None, {"passes": passes, **flags}))
    source = pipeline.open([str(images)])
    return shard_size(source, pipeline.model.bind(source.shapes), 1, remote)


def convolutions(folder, dropout_at):
    layers = [
        nn.Conv2d(1, 64, 3),
        nn.Conv2d(64, 128, 5),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 3),
    ]
    layers.insert(dropout_at, nn.Dropout2d(0.5) if dropout_at == 1 else nn.Dropout(0.5))
    return export(*prepared(lambda: nn.Sequential(*layers), (1, 28, 28)), folder, "traced")


FLAGS = {"size": "28", "pixels": "unit", "task": "multiclass", "engine": "torch"}


def test_passes_of_a_cheap_head_leave_shards_as_they_are(images, tmp_path):
    model = convolutions(tmp_path, 4)
    assert size_at(1000, model, images, **FLAGS) == size_at(20, model, images, **FLAGS) == 64


def test_dear_passes_shorten_them(images, tmp_path):
    model = convolutions(tmp_path, 1)
    assert [size_at(passes, model, images, **FLAGS) for passes in (20, 200, 4000)] == [64, 12, 1]


def test_a_cluster_gets_whole_shards_of_small_images(images):
    assert size_at(2000, DIGITS, images, remote=True) == 64
    assert size_at(100_000, DIGITS, images, remote=True) == 10


def test_a_shard_holds_the_batch_that_was_asked_for(images):
    assert size_at(100_000, DIGITS, images, batch_size=16) == 16
