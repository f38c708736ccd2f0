"""Declarations are applied, but under a policy or a state, which only compare."""

import json
import subprocess
import sys
import tomllib
import warnings

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import mcdcli
from tests.models import graphs
from tests.scenes import assert_same_rows, column, put, rows_of

BGR = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
YOLO = {"task": "classify", "imgsz": "[8, 8]", "names": "{0: 'first', 1: 'second', 2: 'third'}"}
PROCESSOR = {"image_processor_type": "CLIPImageProcessor", "size": 10, "crop_size": 8}
BY_HAND = (
    "--resize",
    "crop",
    "--resize-to",
    10,
    "--interpolation",
    "bicubic",
    "--input-mean",
    "0.481,0.458,0.408",
)
BY_HAND += ("--input-std", "0.269,0.261,0.276")


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for at in range(30):
        levels = np.random.default_rng(at).integers(0, 120, (11, 17, 3), np.uint8)
        levels[..., 0] += 30 + 3 * at
        Image.fromarray(levels).save(f"in/{at:02}.png")


def model(metadata=(), files=(), dtype="float", side=8):
    """The class is the brightest channel."""
    body = (
        "f = Cast<to=1>(x)\n g = GlobalAveragePool(f)\n h = Flatten(g)\n" + graphs.DROPOUT + "y = Identity(d)"
    )
    built = graphs.build(body, f"({dtype}[N,3,{side},{side}] x) => (float[N,3] y)")
    onnx.helper.set_model_props(built, dict(metadata))
    onnx.save(built, "model.onnx")
    for name, content in dict(files).items():
        put(name, content if isinstance(content, str) else json.dumps(content))
    return "model.onnx"


def said(done):
    return " ".join(done.stderr.split())


def shown(output):
    """The latest row of each item, with the columns of a plain run."""
    latest = {row["id"]: row for row in rows_of(output)}.values()
    return [dict(list(row.items())[: list(row).index("detail") + 1]) for row in latest]


def answers(done):
    assert done.exit_code == 0, done.stderr
    return set(column(done.stdout, "prediction"))


def test_the_order_of_colours(cli):
    run = ("score", model(BGR), "in", "--classes", "blue,green,red")
    for flags in ((), ("--pixels", "raw"), ("--pixels", "unit"), ("--pixels", "raw", "--declared", "use")):
        assert answers(done := cli(*run, *flags)) == {"red"} and "declares" not in said(done)
    assert answers(done := cli(*run, "--pixels", "raw", "--declared", "ignore")) == {"blue"}
    assert "declare" not in said(done)
    assert "--pixels unit" in said(cli(*run, "--declared", "ignore"))


def test_a_model_of_bytes_gets_its_order_of_colours(cli):
    assert answers(cli("score", model(BGR, dtype="uint8"), "in")) == {"2"}


@pytest.mark.parametrize(
    ("figures", "flags", "whole"),
    [
        ({}, ("--pixels", "unit"), ("--input-mean", "0.1,0.2,0.3", "--input-std", "0.4,0.5,0.6")),
        ({}, ("--input-mean", 0.5), ("--input-mean", 0.5, "--input-std", "0.4,0.5,0.6")),
        ({}, ("--input-std", 2), ("--input-mean", "0.1,0.2,0.3", "--input-std", 2)),
        ({}, ("--pixels", "signed"), ("--pixels", "signed")),
        (
            {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
            ("--input-std", 2),
            ("--input-mean", 0.5, "--input-std", 2),
        ),
    ],
)
def test_a_flag_replaces_only_its_own_part_of_the_scaling(cli, figures, flags, whole):
    processor = PROCESSOR | {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]} | figures
    done = cli("score", model(files={"preprocessor_config.json": processor}), "in", *flags)
    filter = "--interpolation", "torchvision-bicubic", "--crop-rounding", "down"
    wanted = cli("score", "model.onnx", "in", *BY_HAND[:4], *whole, *filter, "--declared", "ignore")
    assert done.stdout == wanted.stdout != "" and "warning" not in said(done)


def test_flags_and_toml_stand_above_declarations(cli):
    put("model.toml", 'resize = "pad"')
    done = cli("score", model(YOLO), "in", "--classes", "a,b,c")
    wanted = cli(
        "score", "model.onnx", "in", "--classes", "a,b,c", "--pixels", "unit", "--declared", "ignore"
    )
    assert_same_rows(rows_of(done.stdout), rows_of(wanted.stdout))
    assert answers(done) == {"a"} and "warning" not in said(done)


def test_ultralytics_in_onnx_and_torchscript(cli):
    net = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Dropout(0.25))
    extra = YOLO | {"imgsz": [8, 8], "names": {0: "first", 1: "second", 2: "third"}}
    torch.jit.trace(net.eval(), torch.ones(1, 3, 8, 8)).save(
        "model.pt", _extra_files={"config.txt": json.dumps(extra)}
    )
    flags = ("--pixels", "unit", "--resize", "crop", "--classes", "first,second,third")
    wanted = rows_of(cli("score", model(), "in", *flags).stdout)
    for path in (model(YOLO), "model.pt"):
        assert_same_rows(rows_of(cli("score", path, "in").stdout), wanted)


@pytest.mark.parametrize(
    ("metadata", "files", "cause"),
    [
        (BGR | {"Image.NominalPixelRange": "NominalRange_16_235"}, {}, "NominalRange_16_235"),
        (BGR | {"CustomVision.Preprocess.CropMethod": "FullImageShorterSide"}, {}, "FullImageShorterSide"),
        (YOLO | {"task": "pose"}, {}, "task pose"),
        (YOLO | {"imgsz": "[16, 16]"}, {}, "takes another size"),
        ({}, {"preprocessor_config.json": PROCESSOR | {"do_pad": True}}, "do_pad"),
        ({}, {"preprocessor_config.json": "{"}, "cannot be read"),
    ],
)
def test_what_cannot_be_followed_is_refused_until_the_user_replaces_it(cli, metadata, files, cause):
    for flags in ((), ("--pixels", "unit"), ("--resize", "stretch")):
        refused = cli("score", model(metadata, files), "in", *flags)
        assert refused.exit_code == 2 and cause in said(refused)
    done = cli("score", "model.onnx", "in", "--pixels", "unit", "--resize", "stretch")
    assert answers(done) == (
        {"2"} if "Image.BitmapPixelFormat" in metadata else {"first" if metadata else "0"}
    )
    assert "warning" not in said(done)


def test_two_sources_that_disagree_are_refused(cli):
    done = cli("score", model(BGR, {"preprocessor_config.json": PROCESSOR}), "in")
    assert done.exit_code == 2 and "unlike the metadata of model.onnx" in said(done)


def test_another_size_needs_its_own_crop(cli):
    done = cli("score", model(files={"preprocessor_config.json": PROCESSOR}, side="S"), "in", "--size", 6)
    assert done.exit_code == 2 and "--resize-to N" in said(done)


def test_two_lists_that_disagree_are_refused(cli):
    run = ("score", model(BGR, {"classes.txt": "a\nb\nc", "labels.txt": "c\nb\na"}), "in")
    assert (done := cli(*run)).exit_code == 2 and "list the classes differently" in said(done)
    assert answers(cli(*run, "--classes", "labels.txt")) == {"a"}


@pytest.mark.parametrize(
    "files",
    [
        {"labels.txt": "a\nb\nc\n"},
        {"model_classes.yaml": "- a\n- b\n- c", "classes.txt": "x\ny\nz"},
        {"class_indices.json": {"c": 2, "b": 1, "a": 0}},
        {"config.json": {"id2label": {"0": "a", "1": "b", "2": "c"}}},
    ],
)
def test_a_table_gets_the_declared_classes(cli, tmp_path, files):
    model(files=files)
    put("x.csv", "p,q,r,s\n1,2,3,4\n-3,0,1,0\n")
    run = ("score", graphs.write(tmp_path), "x.csv", "--task", "multiclass")
    numbers = answers(cli(*run, "--declared", "ignore"))
    assert answers(done := cli(*run)) == {"abc"[int(each)] for each in numbers} and "warning" not in said(
        done
    )
    assert answers(cli(*run, "--classes", "b,a,c")) == {"bac"[int(each)] for each in numbers}


def test_a_list_that_is_not_the_models(cli):
    model(BGR, {"labels.txt": "cat\ndog\ncat\n"})
    assert answers(done := cli("score", "model.onnx", "in")) == {"2"} and "labels.txt" not in said(done)
    put("labels.txt", "a\nb\nc\nd\n")
    assert answers(done := cli("score", "model.onnx", "in")) == {"2"} and "4 names, though" in said(done)
    assert "labels.txt" not in said(cli("score", "model.onnx", "in", "--classes", "x,y,z"))


def test_the_problem_type_sets_the_task(cli):
    config = {"id2label": {"0": "a", "1": "b", "2": "c"}, "problem_type": "multi_label_classification"}
    for flags in ((), ("--pixels", "raw")):
        assert answers(cli("score", model(BGR, {"config.json": config}), "in", *flags)) == {"a;b;c"}


def test_a_policy_records_them_and_keeps_them(cli):
    model(files={"preprocessor_config.json": PROCESSOR, "classes.json": ["a", "b", "c"]})
    assert (
        cli(
            "calibrate", "model.onnx", "in", "--refer-rate", 0.5, "--input-checks", 0, "-o", "p.toml"
        ).exit_code
        == 0
    )
    with open("p.toml", "rb") as file:
        stored = tomllib.load(file)
    assert (stored["resize"], stored["resize-to"], stored["classes"]) == ("crop", 10, ["a", "b", "c"])
    run = ("score", "model.onnx", "in", "--config", "p.toml")
    before = cli(*run)
    assert "declares" not in said(before)
    assert column(before.stdout, "mean") == column(cli(*run[:3]).stdout, "mean")
    model(files={"preprocessor_config.json": PROCESSOR | {"size": 12}, "classes.json": ["c", "b", "a"]})
    after = cli(*run)
    assert (
        after.stdout == before.stdout and "--resize-to 12" in said(after) and "--classes c,b,a" in said(after)
    )
    assert (
        "declares" not in said(quiet := cli(*run, "--declared", "ignore")) and quiet.stdout == before.stdout
    )
    assert cli(*run, "--declared", "use").stdout == before.stdout


def test_a_state_keeps_the_reading_that_it_began_with(cli, tmp_path):
    model(files={"preprocessor_config.json": PROCESSOR, "classes.json": ["a", "b", "c"]})
    run, output = (
        ("score", "model.onnx", "in", "-o", "r.csv", "--incremental", "--settle", 0),
        tmp_path / "r.csv",
    )
    wanted = rows_of(cli(*run[:3]).stdout)
    (tmp_path / "in/29.png").rename("29.png")
    assert cli(*run).exit_code == 0
    (tmp_path / "29.png").rename("in/29.png")
    put("preprocessor_config.json", json.dumps(PROCESSOR | {"size": 12}))
    (tmp_path / "classes.json").unlink()
    assert "declares --resize-to 12, but this run has --resize-to 10" in said(cli(*run))
    assert_same_rows(shown(output), wanted)
    assert (done := cli(*run, "--declared", "ignore")).exit_code == 0 and "declares" not in said(done)
    assert "--resize-to was 10 and is now 12" in said(cli(*run, "--resize", "crop", "--resize-to", 12))
    assert cli(*run, "--rescore").exit_code == 0
    assert_same_rows(shown(output), rows_of(cli(*run[:3]).stdout))
    assert column(output, "mean") != [row["mean"] for row in wanted]
    assert "declares" not in said(cli(*run))


def test_a_state_from_before_a_declaration_only_compares(cli, tmp_path):
    run = ("score", model(dtype="uint8"), "in", "-o", "r.csv", "--incremental", "--settle", 0)
    cli(*run)
    put("classes.txt", "a\nb\nc\n")
    put("in/new.png", (tmp_path / "in/00.png").read_bytes())
    assert "declares --classes a,b,c, but this run has no --classes" in said(cli(*run))
    assert column(tmp_path / "r.csv", "prediction") == ["0"] * 31


def test_a_run_with_nothing_new_stays_light(cli):
    run = ["score", model(YOLO), "in", "-o", "r.csv", "--incremental", "--settle", "0"]
    assert cli(*run).exit_code == 0
    code = f"""import atexit, sys
atexit.register(lambda: print(sorted({{"pyarrow", "onnx", "onnxruntime", "torch", "yaml"}} & sys.modules.keys())))
from mcdcli.cli.app import build_app
build_app()({run})"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_scorer_does_not_take_up_a_new_model_for_a_new_kind_of_input():
    scorer = mcdcli.Scorer(model(YOLO))
    model(YOLO | {"names": "['x', 'y', 'z']"})
    with pytest.raises(mcdcli.McdcliError, match="changed while it was in use"):
        scorer.score_inputs("in")


def test_python_and_evaluate(cli):
    wanted = column(cli("score", model(YOLO), "in").stdout, "prediction")
    with warnings.catch_warnings():
        warnings.simplefilter("error", mcdcli.McdcliWarning)
        scorer = mcdcli.Scorer("model.onnx")
        assert scorer.score_inputs("in")["prediction"].to_pylist() == wanted == ["first"] * 30
        assert mcdcli.score("model.onnx", [Image.open("in/29.png")])["prediction"].to_pylist() == ["first"]
        green = np.eye(3)[1:2, :, None, None] * np.ones((8, 8))
        assert list(scorer.score(green).prediction) == ["second"]
    with pytest.raises(mcdcli.UsageError, match="levels up to 255"):
        scorer.score(green * 255)
    labels = {f"{at:02}.png": "second" if at < 6 else "first" for at in range(30)}
    assert '"accuracy": 0.8' in json.dumps(mcdcli.evaluate("model.onnx", "in", labels)).replace(
        '{"value": ', ""
    )


def test_inspect_shows_each_with_its_source(cli):
    model(BGR, {"classes.txt": "a\nb\nc\n"})
    facts = mcdcli.inspect("model.onnx")
    assert [(each["flag"], each["value"], each["source"], each["status"]) for each in facts["declared"]] == [
        ("--bgr", True, "the metadata of model.onnx", "applied"),
        ("--pixels", "raw", "the metadata of model.onnx", "applied"),
        ("--classes", ["a", "b", "c"], "classes.txt", "applied"),
    ]
    assert facts["command"] == "mcdcli score model.onnx IMAGES --resize stretch"
    assert facts["classes"] == ["a", "b", "c"]
    shown = cli("inspect", "model.onnx", "--pixels", "unit").stdout
    assert "--bgr applied the metadata of model.onnx --pixels raw differs" in " ".join(shown.split())
    command = shown.partition("To score:\n")[2].splitlines()[0].replace("IMAGES", "in").split()
    assert answers(done := cli(*command[1:])) == {"c"} and "declares" not in said(done)


def test_an_ensembles_members_must_declare_the_same(cli, tmp_path):
    (tmp_path / model(YOLO | {"names": "['third', 'second', 'first']"})).rename("other.onnx")
    done = cli("score", model(YOLO), "in", "--ensemble", "other.onnx")
    assert done.exit_code == 2 and "other.onnx declares --classes third,second,first" in said(done)


@pytest.mark.parametrize("figures", [{"image_std": [0, 0, 0]}, {"image_mean": [float("nan")] * 3}])
def test_a_scaling_that_is_half_readable_is_not_applied(cli, figures):
    wanted = cli("score", model(), "in", "--pixels", "unit").stdout
    run = ("score", model(files={"preprocessor_config.json": PROCESSOR | figures}), "in", "--pixels", "unit")
    assert (done := cli(*run)).exit_code == 2 and "cannot be read" in said(done)
    assert cli(*run, "--resize", "stretch", "--interpolation", "bilinear").stdout == wanted


def test_features_are_never_scaled_as_colours(cli):
    body = graphs.DROPOUT + "y = Identity(d)"
    onnx.save(graphs.build("h = Identity(x)\n" + body, "(float[N,3] x) => (float[N,3] y)"), "rows.onnx")
    run = ("score", "rows.onnx", put("x.csv", "p,q,r\n1,2,3\n-3,0,1\n"), "--task", "multiclass")
    wanted = cli(*run, "--classes", "a,b,c").stdout
    put("preprocessor_config.json", json.dumps(PROCESSOR))
    assert cli(*run, "--classes", "a,b,c").stdout == wanted
    put("classes.txt", "a\nb\nc\n")
    assert cli(*run).stdout == wanted != ""


def test_a_flag_that_repeats_a_declaration_once_leaves_the_state_as_it_was(cli, tmp_path):
    model(files={"preprocessor_config.json": PROCESSOR, "classes.json": ["a, z", "b", "c"]})
    run = ("score", "model.onnx", "in", "-o", "r.csv", "--incremental", "--settle", 0)
    assert cli(*run).exit_code == cli(*run, "--resize", "crop", "--classes", "classes.json").exit_code == 0
    put("preprocessor_config.json", json.dumps(PROCESSOR | {"size": 12}))
    assert "declares --resize-to 12" in said(cli(*run))
    put("preprocessor_config.json", json.dumps(PROCESSOR))
    put("in/new.png", (tmp_path / "in/00.png").read_bytes())
    assert (done := cli(*run)).exit_code == 0, done.stderr
    assert column(tmp_path / "r.csv", "mean") == column(cli(*run[:3]).stdout, "mean")


@pytest.mark.parametrize("name, format", [("labels.txt", "csv"), ("classes.json", "jsonl")])
def test_results_are_no_list_of_classes(cli, name, format):
    run = ("score", model(), "in", "--pixels", "unit", "-o", name, "--format", format)
    assert cli(*run).exit_code == (again := cli(*run)).exit_code == 0 and "declare" not in said(again)


def test_another_programs_configuration_is_not_taken_for_timms(cli):
    config = {"model_type": "cnn", "architecture": "resnet18", "input_size": [3, 8, 8]}
    done = cli("score", model(files={"config.json": config}), "in")
    assert done.exit_code == 2 and "Say how the model's images were scaled" in said(done)


def test_another_models_configuration_does_not_stop_inspect(cli):
    model(files={"config.json": {"id2label": {"0": "a", "1": "b"}}})
    facts = mcdcli.inspect("model.onnx")
    assert facts["classes"] == ["0", "1", "2"] and "declares 2 class names" in facts["warnings"][0]
    assert answers(cli(*facts["command"].replace("IMAGES", "in").replace("RANGE", "unit").split()[1:])) == {
        "0"
    }


def test_a_list_may_begin_and_end_with_names_in_brackets(cli):
    names = put("names.txt", "[background]\ncat\n[other]\n")
    assert answers(cli("score", model(), "in", "--pixels", "unit", "--classes", names)) == {"[background]"}


@pytest.mark.parametrize(
    ("version", "pixels"), [("8.0.9", "imagenet"), ("8.0.52", "imagenet"), ("8.0.53", "unit")]
)
def test_ultralytics_scaled_as_imagenet_until_march_2023(cli, version, pixels):
    flags = ("--pixels", pixels, "--resize", "crop", "--classes", "first,second,third")
    wanted = rows_of(cli("score", model(), "in", *flags).stdout)
    assert_same_rows(rows_of(cli("score", model(YOLO | {"version": version}), "in").stdout), wanted)
