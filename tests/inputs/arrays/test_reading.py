"""Arrays on their way to the model, without one."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.arrays import reader
from mcdcli.inputs.kinds import open_source
from mcdcli.inputs.source import Opening
from mcdcli.settings import load_settings
from mcdcli.types import STRING, InputSpec
from tests.inputs.reading import read

RANDOM = np.random.default_rng(0)
WINDOWS = RANDOM.normal(size=(23, 5, 3)).astype(np.float32)
PICTURES = RANDOM.integers(0, 256, (4, 10, 12, 3), dtype=np.uint8)
PLANES = PICTURES.transpose(0, 3, 1, 2)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, values=None, **arrays):
    Path(name).parent.mkdir(exist_ok=True)
    np.savez(name, **arrays) if values is None else np.save(name, values)
    return name


def folder_of(items):
    for at, item in enumerate(items):
        saved(f"in/{at:02}.npy", item)
    return "in"


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "<f2", "?"])
def test_every_way_of_storing_gives_what_numpy_loads(save, order, dtype, monkeypatch):
    monkeypatch.setattr(reader, "_GATHERED_BYTES", 600)
    values = np.asarray((WINDOWS * 9).astype(dtype), order=order)
    for name, content in (("many", values), ("one", np.asarray(values[7], order=order))):
        with open(name, "wb") as file:
            save(file, content)
    found = read("many", (5, 3), shard=4)
    assert found.ids == [str(at) for at in range(1, 24)] and found.x.dtype == np.float32
    np.testing.assert_array_equal(found.x, values.astype(np.float32))
    found = read("one", (5, 3))
    assert found.ids == ["one"]
    np.testing.assert_array_equal(found.x[0], values[7].astype(np.float32))


def test_a_pickle_is_never_loaded():
    class Bomb:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    objects = np.array([Bomb()] * 23)
    with pytest.raises(McdcliError, match="pickled objects"):
        read(saved("x.npy", objects), (1,))
    with pytest.raises(McdcliError, match=r"array id holds pickled.*astype\(str\)"):
        read(saved("x.npz", x=WINDOWS, id=objects), (5, 3))
    assert len(read(saved("x.npz", x=WINDOWS, notes=objects), (5, 3)).x) == 23
    assert "pickled" in read(folder_of([WINDOWS[0], objects]), (5, 3)).details[1]
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("shape", "wanted", "words"),
    [
        (
            (6, 3, 5),
            (5, 3),
            "shaped 6x3x5, so each item is 3x5, but the model takes items shaped 5x3.*--layout",
        ),
        ((6, 15), (5, 3), "each item is 15, but the model takes items shaped 5x3"),
        ((6, 2, 3, 4), (4, 3, 2), "not resized or reshaped"),
        ((6, 10, 12, 3), (3, 10, 12), "channels come last, add --layout nhwc"),
        ((10, 12, 3), (3, 10, 12), "shaped 10x12x3.*channels come last, add --layout nhwc"),
        ((6, 3, 10, 12), (10, 12, 3), "channels come first, add --layout nchw"),
        ((6, 784), (1, 28, 28), "add --size 28x28"),
        ((6, 29), (30,), "each item is 29, but the model takes items shaped 30"),
        ((0, 30), (30,), "holds no items"),
    ],
)
def test_the_right_size_is_not_enough(shape, wanted, words):
    with pytest.raises(McdcliError, match=words):
        read(saved("x.npy", np.zeros(shape)), wanted)


@pytest.mark.parametrize(
    ("values", "spec", "flags", "expected"),
    [
        (PICTURES, (3, 10, 12), {"layout": "nhwc"}, PLANES),
        (PICTURES, (3, None, None), {"layout": "nhwc", "size": "10x12"}, PLANES),
        (PICTURES, InputSpec(None, channels_first=True), {"layout": "nhwc"}, PLANES),
        (PLANES, (10, 12, 3), {"layout": "nchw"}, PICTURES),
        (PICTURES, (10, 12, 3), {"layout": "nhwc"}, PICTURES),
        (PLANES[:, 0], (1, 10, 12), {}, PLANES[:, :1]),
        (PICTURES[..., :1], (1, None, None), {}, PLANES[:, :1]),
        (PLANES[:, 0].reshape(4, -1), (1, 10, 12), {"size": "10x12"}, PLANES[:, :1]),
        (PLANES[:, 0], (120,), {"size": "10x12"}, PLANES[:, 0].reshape(4, -1)),
        (PLANES[:, None], (3, 10, 12), {}, PLANES),
        (WINDOWS, (3, 5), {"layout": "nhwc"}, WINDOWS.transpose(0, 2, 1)),
        (WINDOWS, (None, 3), {}, WINDOWS),
        (WINDOWS[:, 0, 0], (1,), {}, WINDOWS[:, 0, :1]),
    ],
)
def test_what_is_beyond_doubt_or_said_is_arranged(values, spec, flags, expected):
    for inputs in (saved("x.npy", values), folder_of(values)):
        np.testing.assert_array_equal(read(inputs, spec, pixels="raw", **flags).x, expected)


@pytest.mark.parametrize(
    "flags",
    [
        {"pixels": "imagenet"},
        {"pixels": "signed", "bgr": True},
        {"pixels": "raw", "input_mean": "104,117,123", "bgr": True},
        {"input_mean": "0.1,0.2,0.3", "input_std": "0.5"},
    ],
)
def test_a_picture_is_scaled_as_its_image_file_is(flags):
    Path("png").mkdir()
    for at, picture in enumerate(PICTURES):
        Image.fromarray(picture).save(f"png/{at}.png")
    expected = read("png", (3, 10, 12), **flags).x
    for inputs in (saved("x.npy", PICTURES), folder_of(PICTURES)):
        np.testing.assert_allclose(read(inputs, (3, 10, 12), layout="nhwc", **flags).x, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_levels_are_never_scored_unscaled_in_silence(dtype):
    for inputs in (saved("x.npy", PLANES.astype(dtype)), folder_of(PLANES.astype(dtype))):
        with pytest.raises(UsageError, match=r"8-bit picture.*--pixels"):
            read(inputs, (3, 10, 12))
    found = read(folder_of([PLANES[0] / 255, *PLANES[1:].astype(dtype)]), (3, 10, 12))
    assert list(found.faults) == [1, 2, 3] and "--pixels" in found.details[1]
    np.testing.assert_array_equal(read("x.npy", InputSpec((3, 10, 12), "uint8")).x, PLANES)


def test_scaled_values_are_not_scaled_again_and_a_blank_picture_is_found():
    values = np.stack([PLANES[0], PLANES[1] / 255, PLANES[2] * 0])
    found = read(saved("x.npy", values), (3, 10, 12), pixels="unit")
    assert list(found.faults) == [1] and "no level from 0 to 255" in found.details[1]
    assert found.findings[0] is None and found.findings[1].startswith("blank")
    for inputs in (saved("x.npy", PLANES / 255), folder_of(PLANES / 255)):
        with pytest.raises(UsageError, match="--pixels raw takes values as they are"):
            read(inputs, (3, 10, 12), pixels="unit")


def test_means_and_scalers_apply():
    found = read(saved("x.npy", WINDOWS), (5, 3), input_mean="1,2,3", input_std="2")
    np.testing.assert_allclose(found.x, (WINDOWS - [1, 2, 3]) / 2, rtol=1e-6)
    Path("s.csv").write_text("feature,mean,scale\na,1,2\nb,2,4\nc,3,8\n")
    found = read(saved("rows.npy", WINDOWS[:, 0]), (3,), scaler="s.csv")
    np.testing.assert_allclose(found.x, (WINDOWS[:, 0] - [1, 2, 3]) / [2, 4, 8], rtol=1e-6)
    with pytest.raises(UsageError, match="names 3 features, but an item is shaped 5x3"):
        read("x.npy", (5, 3), scaler="s.csv")


@pytest.mark.parametrize(
    "flags",
    [{"resize": "crop"}, {"bands": "1"}, {"features": "a,b,c"}, {"delimiter": ";"}, {"pixels": "unit"},
     {"include": "*.npy"}, {"case": "folders"}, {"input": "x=a"}, {"sheet": "a"}],
)  # fmt: skip
def test_a_flag_that_would_do_nothing_is_refused(flags):
    with pytest.raises(UsageError, match=f"--{next(iter(flags))}"):
        read(saved("x.npy", WINDOWS[:, 0]), (3,), **flags)


def test_values_that_the_model_cannot_take():
    name = saved("x.npy", np.array([[1, 2], [3, np.nan], [-np.inf, 0], [1e300, 0], [0.5, 0], [0, 256]]))
    assert read(name, (2,), shard=2).details == {
        1: "item 2: the array has NaN at [1]",
        2: "item 3: the array has -inf at [0]",
        3: "item 4: the array has 1e+300 at [0], which does not fit the model's float32 input",
    }
    assert list(read(name, InputSpec((2,), "uint8"), missing="nan").faults) == [1, 2, 3, 4, 5]
    found = read(name, (2,), missing="nan")
    assert (
        list(found.faults) == [2, 3] and found.notes == {1: "missing: NaN at [1]"} and np.isnan(found.x[1, 1])
    )
    assert read(name, (2,), missing="mean", input_mean="1,7").x[1].tolist() == [2, 0]
    assert read(saved("big.npy", np.array([[2**62 + 1]])), InputSpec((1,), "int64")).x[0, 0] == 2**62 + 1


def test_other_arrays_are_columns():
    ids, sites = np.array(["é1", "", "c"]), np.array([b"north", b"south", b"east"])
    name = saved("x.npz", signal=WINDOWS[:3], id=ids, site=sites, y=np.array([1.0, np.nan, 0.5], ">f4"))
    found = read(name, (5, 3), shard=2, keep="site,y")
    assert found.ids == ids.tolist() and found.details == {1: "item 2: the array id has no id for it"}
    assert found.kept == {"site": ["north", "south", "east"], "y": ["1", "", "0.5"]}
    np.testing.assert_array_equal(found.x, WINDOWS[[0, 2]])
    assert "the array signal was read as items shaped 5x3" in found.source.remarks()[0]
    with pytest.raises(UsageError, match=r"--keep needs an array called y.*each of the 23 items.*y \(3\)"):
        read(saved("x.npz", x=WINDOWS, y=sites), (5, 3), keep="y")


def test_which_array_is_meant():
    name = saved("x.npz", x_train=WINDOWS[:20], x_test=WINDOWS[20:], y_test=np.arange(3))
    with pytest.raises(
        UsageError, match=r"x_train \(20x5x3\), x_test \(3x5x3\), y_test \(3\).*--input x=ARRAY"
    ):
        read(name, (5, 3))
    np.testing.assert_array_equal(read(name, (5, 3), input="x=x_test").x, WINDOWS[20:])
    with pytest.raises(UsageError, match="names the array x_val"):
        read(name, (5, 3), input="x=x_val")
    Path("m.toml").write_text('input = ["x=x_val"]')
    opening = Opening(
        [saved("y.npz", fresh=WINDOWS)], [InputSpec((5, 3))], load_settings(None, Path("m.toml"), {})
    )
    with pytest.raises(UsageError, match=r"name the array x_val, but the file holds fresh"):
        open_source(opening)


def test_a_file_of_one_item_keeps_the_doubt_about_it():
    spec = InputSpec((2,), categories=(("1", "2"), ()))
    files = [saved(f"{code}.npz", x=np.array([code, 0.5])) for code in (1, 7)]
    assert [bool(each) for each in read(files, spec).findings] == [False, True]


def test_several_inputs_are_bound_by_name():
    specs = [
        InputSpec((1,), "int64", name="hours_a_week"),
        InputSpec((5, 3)),
        InputSpec((1,), STRING, name="job"),
    ]
    arrays = {"job": np.array([b"cook", b"", b"nurse"]), "w": WINDOWS[:3], "hours-a-week": np.arange(3)}

    def load(**flags):
        opening = Opening([saved("x.npz", **arrays)], specs, load_settings(None, None, flags))
        return next(open_source(opening).shards(9)).load()

    with pytest.raises(UsageError, match=r"no array feeds the model's input x.*w \(3x5x3\)"):
        load()
    items = load(input="x=w", input_std="2")
    assert items.faults[1].detail == "item 2: the array job has an empty text"
    assert items.x.named["hours_a_week"].tolist() == [[0], [2]]
    assert items.x.named["job"].tolist() == [["cook"], ["nurse"]]
    np.testing.assert_array_equal(items.x.named["x"], WINDOWS[[0, 2]] / 2)
    arrays["w"] = WINDOWS
    with pytest.raises(UsageError, match="differ in their number of items"):
        load(input="x=w")


def test_several_named_files():
    one, many = saved("a.npy", WINDOWS[:1]), saved("b.npy", WINDOWS[1:3])
    assert read([one, many], (5, 3)).ids == ["a.npy:1", "b.npy:1", "b.npy:2"]
    assert read([one, saved("c.npy", WINDOWS[1:2])], (5, 3)).ids == ["a.npy", "c.npy"]
    with pytest.raises(UsageError, match=r"d.npy.*each item is 4x3.*shaped 5x3"):
        read([many, saved("d.npy", WINDOWS[:, :4])], (None, 3))
    with pytest.raises(UsageError, match=r"one item or many.*--shape"):
        read([many, one], InputSpec(None))
    with pytest.raises(UsageError, match="not a mix"):
        read([many, "-"], (5, 3))


def test_a_damaged_stack_ends_the_run():
    data = Path(saved("x.npy", WINDOWS)).read_bytes()
    for content, words in ((data[:-4], "truncated"), (data + data, "several are saved"), (b"", "empty file")):
        Path("x.npy").write_bytes(content)
        with pytest.raises(McdcliError, match=f"x.npy: .*{words}"):
            read("x.npy", (5, 3))
    data = bytearray(Path(saved("x.npz", x=np.tile(WINDOWS, (20, 1, 1)))).read_bytes())
    data[9000] ^= 1
    Path("x.npz").write_bytes(data)
    with pytest.raises(McdcliError, match=r"damaged.*CRC"):
        read("x.npz", (5, 3))
    for values, words in ((WINDOWS.astype(complex), "complex"), (np.zeros(3, "f4,i4"), "named fields")):
        with pytest.raises(McdcliError, match=words):
            read(saved("x.npy", values), (5, 3))


def test_in_a_folder_each_fault_is_a_row():
    folder_of([WINDOWS[0], WINDOWS[1, :4], WINDOWS[:2], WINDOWS[3] * np.nan, WINDOWS[4]])
    Path("in/05.npy").write_bytes(Path("in/00.npy").read_bytes()[:-1])
    Path("in/06.npy").write_text("id,a\n")
    zipfile.ZipFile("in/07.npz", "w").close()
    Path("in/08.npy").symlink_to("gone")
    saved("in/09.npz", anything=WINDOWS[9])
    Path("in/notes.txt").write_text("none")
    found = read("in", (None, 3), shard=3)
    np.testing.assert_array_equal(found.x, WINDOWS[[0, 4, 9]])
    assert [found.faults[at].reason for at in (1, 2, 3, 5, 6, 7, 8)] == ["invalid"] * 3 + ["unreadable"] * 4
    assert "shaped 4x3, but the model takes items shaped 5x3" in found.details[1]
    assert "many items must be named" in found.details[2] and found.faults[8].transient
    assert found.source.remarks()[0] == "Skipped 1 entry: 1 non-array (.txt)."
    with pytest.raises(
        UsageError, match=r"00.npy: the array is shaped 5x3, but the model takes items shaped 7x2"
    ):
        read("in", (7, 2))


def test_a_file_of_many_items_in_a_folder_is_told_to_be_named():
    saved("in/x.npy", WINDOWS)
    with pytest.raises(UsageError, match="must be named itself, apart from folders"):
        read("in", (5, 3))


def test_a_header_that_promises_too_much_costs_nothing():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (2, 2**28)}
        )
        file.truncate(file.tell() + 2**29)
    with pytest.raises(McdcliError, match="limit of 150,000,000 values"):
        read("x.npy", (None,), pixels="raw")


def test_a_folder_with_a_picture_is_one_of_pictures():
    folder_of(PLANES)
    Path("in/zz").mkdir()
    Image.fromarray(PICTURES[0]).save("in/zz/no suffix", "PNG")
    assert read("in", (3, 10, 12), pixels="unit").ids == ["zz/no suffix"]
    assert len(read("in", (3, 10, 12), pixels="unit", include="*.npy").ids) == 4
    saved("maps/a.png.npz", std=PLANES[0])
    Path("maps/a.png.uncertainty.png").touch()
    with pytest.raises(McdcliError, match="Found no images"):
        read("maps", (3, 10, 12), pixels="unit")
