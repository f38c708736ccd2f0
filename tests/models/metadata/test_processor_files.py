"""Which file holds an image processor's settings."""

import json

import pytest

from mcdcli.models.metadata.sources import reduces_labels, statements_of
from tests.scenes import put

transformers = pytest.importorskip("transformers")


def settings(side, reduces):
    size = {"height": side, "width": side}
    return {"image_processor_type": "SegformerImageProcessor", "size": size, "do_reduce_labels": reduces}


@pytest.mark.parametrize(
    "files",
    [
        {"processor": {"image_processor": settings(8, True)}},
        {"processor": {"image_processor": settings(8, False)}, "preprocessor": settings(16, True)},
        {"processor": {"processor_class": "CLIPProcessor"}, "preprocessor": settings(16, True)},
    ],
)
def test_it_is_the_one_that_transformers_takes(files, tmp_path):
    for name, content in files.items():
        put(tmp_path / f"{name}_config.json", json.dumps(content))
    wanted = transformers.SegformerImageProcessor.from_pretrained(tmp_path)
    (statement,) = statements_of(tmp_path / "onnx" / "model.onnx")
    assert statement.values["size"] == (wanted.size["height"], wanted.size["width"])
    assert reduces_labels(tmp_path / "onnx") == wanted.do_reduce_labels
