import pytest

from tests.inputs.encoding import census


@pytest.fixture(scope="package")
def embedded(tmp_path_factory):
    """The network, and its file in each format."""
    network, folder = census.seeded(census.Embedded), tmp_path_factory.mktemp("embedded")
    examples = census.tensors_of(census.census(4))
    return network, {
        each: census.saved(network, examples, each, folder, ["x_cat", "x_cont"]) for each in census.FORMATS
    }


@pytest.fixture(scope="package")
def piped(tmp_path_factory):
    path = tmp_path_factory.mktemp("piped") / "pipeline.onnx"
    return census.pipeline(census.census(300, gaps=True), path), path


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
