import pytest

from tests.review.conftest import browser, firefox, open_page, visit  # noqa: F401
from tests.segmentation.study import brightness_model


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(tmp_path):
    return brightness_model(tmp_path / "model.onnx")
