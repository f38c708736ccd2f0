import numpy as np
import pytest
from PIL import Image

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliWarning
from mcdcli.inputs.images.kind import ImageListing
from mcdcli.outputs.maps import write_maps
from mcdcli.sampling.figures import figures_of
from mcdcli.settings import Settings
from mcdcli.tasks import Segmentation
from mcdcli.types import Fault, Items, Tensors


def write(folder, ids, faults):
    """The passes disagree only in the top left quarter of the last image."""
    count = len(ids) - len(faults)
    passes = np.full((2, count, 8, 16, 1), 0.1)
    passes[0, -1, :4, :8] = 0.7
    task, settings = Segmentation(("skin", "lesion")), Settings(maps=folder)
    maps = figures_of([passes], task, settings).maps
    pictures = np.full((count, 32, 64, 3), 200, np.uint8)
    write_maps(folder, Items(text_array(ids), Tensors({}), faults, pictures=pictures), maps, task)


def test_each_image_that_was_read_gets_its_own_arrays_and_heat_map(tmp_path):
    write(tmp_path, ["a.png", "bad.png", "sub/a.png"], {1: Fault("unreadable", "empty file")})
    files = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*"))
    assert files == ["a.png.npz", "a.png.uncertainty.png", "sub/a.png.npz", "sub/a.png.uncertainty.png"]
    with np.load(tmp_path / "sub/a.png.npz") as arrays:
        assert arrays["classes"].tolist() == ["skin", "lesion"] and arrays["std"].shape == (8, 16)
        np.testing.assert_allclose(
            [arrays["mean"][0, 0], *arrays["std"][[0, -1], 0]], [0.4, 0.3, 0], atol=1e-6
        )
    drawn = np.asarray(Image.open(tmp_path / "sub/a.png.uncertainty.png"))
    assert drawn.shape == (128, 256, 3)
    assert np.allclose(drawn[10, 10], (223.5, 223.5, 129), atol=0.5) and drawn[-10, -10].tolist() == [
        150,
        150,
        150,
    ]
    assert not list(ImageListing([str(tmp_path)], Settings()))


def test_an_id_cannot_lead_out_of_the_folder(tmp_path):
    write(tmp_path / "maps", ["../up.png", "/top.png", "x" * 300, "x" * 301], {})
    assert [path.name for path in tmp_path.iterdir()] == ["maps"]
    assert len(list(tmp_path.rglob("*.npz"))) == 4


def test_no_two_ids_share_a_file(tmp_path):
    ids = ["a.png", "./a.png", "/a.png", "../b.png", "___/b.png", "c//d.png", "c/_/d.png"]
    for order in (ids, ids[::-1]):
        with pytest.warns(McdcliWarning, match="holds the maps of"):
            write(tmp_path, order, {})
        assert sorted(str(np.load(path)["id"]) for path in tmp_path.rglob("*.npz")) == sorted(ids)
        assert len(list(tmp_path.rglob("*.uncertainty.png"))) == len(ids)


def test_another_programs_arrays_stay(tmp_path):
    np.savez(tmp_path / "a.png.npz", truth=[1])
    with pytest.warns(McdcliWarning, match="another program"):
        write(tmp_path, ["a.png"], {})
    assert np.load(tmp_path / "a.png.npz")["truth"] == [1]
    assert len(list(tmp_path.glob("*.npz"))) == 2
