"""What one settings file must not hide, force or destroy."""

from functools import partial

import pyarrow.parquet as pq
import pytest

from tests.labelled_study import FEATURES, binary_study, rows_of, said, write_csv
from tests.scenes import DIGITS, IMAGES, OTHER_SURE, SURE, put

BINARY = 'task = "binary"\noutput-kind = "logits"\n'


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return binary_study(tmp_path, 60)


@pytest.fixture
def run(cli, study):
    def command(name, *arguments, status=0):
        result = cli(name, study.model, *arguments, "-q")
        assert result.exit_code == status, said(result)
        return result

    return command


@pytest.mark.parametrize("scaling", ["input-mean = 3", "input_std = [2]", 'scaler = "scaler.csv"'])
def test_a_plain_config_lies_over_the_models_own_file(run, study, tmp_path, scaling):
    write_csv(tmp_path / "scaler.csv", [["feature", "mean", "scale"], *([n, 1, 2] for n in FEATURES)])
    (tmp_path / "model.toml").write_text(f"{BINARY}{scaling}\nseed = 1\n")
    put("elsewhere/seed.toml", "seed = 3")
    score = partial(run, "score", study.table, "--ignore-columns", "truth")
    found = score("--config", "elsewhere/seed.toml")
    assert found.stdout == score("--seed", 3).stdout != score().stdout and not found.stderr


def test_a_config_replaces_a_scaling_of_another_kind(run, study, tmp_path):
    write_csv(tmp_path / "scaler.csv", [["feature", "mean", "scale"], *([n, 1, 2] for n in FEATURES)])
    (tmp_path / "model.toml").write_text(f'{BINARY}scaler = "scaler.csv"\n')
    score = partial(run, "score", study.table, "--ignore-columns", "truth")
    assert score("--config", put("own.toml", "input-mean = 3")).stdout == score("--input-mean", 3).stdout


def test_a_policy_is_complete_and_no_plain_config_voids_it(run, study, tmp_path):
    run("calibrate", study.table, "--ignore-columns", "truth", "--refer-rate", 0.3, "-o", "policy.toml")
    wanted = run("score", study.table, "--config", "policy.toml").stdout
    (tmp_path / "model.toml").write_text(f"{BINARY}input-mean = 3\n")
    assert run("score", study.table, "--config", "policy.toml").stdout == wanted
    (tmp_path / "policy.toml").replace("model.toml")
    assert run("score", study.table, "--config", put("quiet.toml", "threads = 1")).stdout == wanted
    refused = run("score", study.table, "--config", put("seed.toml", "seed = 3"), status=2)
    assert "seed in seed.toml differs from the policy" in said(refused)


def test_saturation_is_told_across_small_runs_and_by_evaluate(cli, tmp_path):
    inputs, told = (DIGITS, tmp_path / "in", "--pixels", "raw", "-q"), []
    for number in range(21):
        put(tmp_path / "in/0" / f"{number}.png", SURE)
        result = cli("score", *inputs, "--incremental", "-o", tmp_path / "r.csv")
        told += [number] * ("20 of 20 items saturate" in result.stderr)
    assert told == [19]
    put(tmp_path / "in/2/a.png", OTHER_SURE)
    assert "22 of 22 items saturate" in cli("evaluate", *inputs, "--labels", "folders").stderr


def test_saturation_is_told_under_quiet(cli, tmp_path):
    for number in range(30):
        put(tmp_path / f"{number}.png", SURE)
    assert (
        "warning: 30 of 30 items saturate" in cli("score", DIGITS, tmp_path, "--pixels", "raw", "-q").stderr
    )
    assert not cli("score", DIGITS, IMAGES, "-q").stderr


@pytest.mark.parametrize("odd", ["\u2028", "\u2029", "\x85", "\x0b", "\x1c", "\x7f", '"\\', "\r\n"])
def test_a_policy_is_readable_whatever_its_class_names_hold(run, study, odd):
    flags = ("--ignore-columns", "truth", "--classes", f"a{odd}b,c")
    run("calibrate", study.table, *flags, "--refer-rate", 0.3, "-o", "p.toml")
    run("score", study.table, *flags, "--config", "p.toml")  # other names would be refused


def test_a_file_of_class_names_parts_at_line_endings_alone(run, study, tmp_path):
    (tmp_path / "names.txt").write_bytes("a\u2028b\r\nc\x0bd\r\n".encode())
    flags = ("--ignore-columns", "truth", "--classes", "names.txt", "-o", "r.parquet")
    run("score", study.table, *flags)
    assert set(pq.read_table("r.parquet")["prediction"].to_pylist()) == {"a\u2028b", "c\x0bd"}


def spelled(study, delimiter, mark, header=True):
    rows = [
        [f"Łódź{at}", *(f"{abs(v) + 1:.3f}".replace(".", mark) for v in x)] for at, x in enumerate(study.x)
    ]
    return "".join(delimiter.join(row) + "\n" for row in [["id", *FEATURES]] * header + rows)


@pytest.mark.parametrize(
    ("dialect", "encoding", "flags"),
    [
        ((";", ","), "utf-8", ("--decimal", ",")),
        ((":", "."), "utf-8", ("--delimiter", ":", "--decimal", ".")),
        ((",", "."), "cp1250", ("--encoding", "cp1250")),
        ((",", "."), "utf-16-le", ("--encoding", "utf-16-le")),
        ((",", ".", False), "utf-8", ("--no-header", "--features", "a,b,c,d")),
    ],
)
def test_a_policy_reads_its_own_dialect_and_others(run, study, tmp_path, dialect, encoding, flags):
    (tmp_path / "own.csv").write_text(spelled(study, *dialect), encoding)
    (tmp_path / "plain.csv").write_text(spelled(study, ",", "."), "utf-8")
    run("calibrate", "own.csv", *flags, "--refer-rate", 0.3, "-o", "p.toml")
    right = [(row["id"], row["mean"]) for row in rows_of(run("score", "plain.csv").stdout)]
    for name in ("own.csv", "plain.csv"):
        result = run("score", name, "--config", "p.toml")
        assert [(row["id"], row["mean"]) for row in rows_of(result.stdout)] == right
        assert "warning" not in result.stderr


def test_a_policy_settles_what_a_file_in_its_dialect_leaves_open(run, study, tmp_path):
    (tmp_path / "own.csv").write_text(spelled(study, ";", ","), "utf-8")
    run("calibrate", "own.csv", "--decimal", ",", "--refer-rate", 0.3, "-o", "p.toml")
    (tmp_path / "later.csv").write_text("a;b;c;d\n1,5;2;3;4\n1.234;2.345;3.456;4")
    right = rows_of(run("score", "later.csv", "--decimal", ",").stdout)
    found = rows_of(run("score", "later.csv", "--config", "p.toml").stdout)
    assert [row["mean"] for row in found] == [row["mean"] for row in right]
    # Where the first rows show no mark, a later cell that could hold either is not guessed.
    (tmp_path / "later.csv").write_text("a;b;c;d\n" + "1;2;3;4\n" * 1500 + "2.5;2;3;4\n1,234;2;3;4\n")
    assert (
        "--decimal" in rows_of(run("score", "later.csv", "--config", "p.toml", status=3).stdout)[-1]["detail"]
    )


def test_a_policy_never_turns_the_other_mark_into_thousands(run, study, tmp_path):
    (tmp_path / "own.csv").write_text(spelled(study, ";", ","), "utf-8")
    (tmp_path / "points.csv").write_text(spelled(study, ";", "."), "utf-8")
    run("calibrate", "own.csv", "--decimal", ",", "--refer-rate", 0.3, "-o", "p.toml")
    assert "--decimal" in said(run("score", "points.csv", "--config", "p.toml", status=2))


@pytest.mark.parametrize(
    "line",
    [
        "score model.onnx items.csv --classes names.csv -o names.csv",
        "score model.onnx items.csv --config listing.toml -o names.csv",
        "evaluate model.onnx items.csv --labels truth --html model.toml",
        "evaluate model.onnx items.csv --labels truth --config listing.toml --html model.toml",
        "evaluate model.onnx items.csv --labels truth --classes names.csv --html names.csv",
        "evaluate model.onnx items.csv --labels ~/names.csv --html names.csv",
        "calibrate model.onnx items.csv --refer-rate 0.3 --classes names.csv -o names.csv",
        "calibrate model.onnx items.csv --refer-rate 0.3 --config listing.toml -o names.csv",
        "calibrate model.onnx items.csv --refer-rate 0.3 --config listing.toml -o model.toml",
        "report items.csv -o model.toml",
        "report items.csv -o items.csv.state",
        "calibrate model.onnx items.csv --refer-rate 0.3 -o other.onnx",
        "report items.csv --classes names.csv -o names.csv",
        "report items.csv --config listing.toml -o names.csv",
    ],
)
def test_no_command_writes_over_what_it_reads(cli, study, tmp_path, monkeypatch, line):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "names.csv").write_text("well\nill\n")
    (tmp_path / "listing.toml").write_text(f'{BINARY}classes = "names.csv"\n')
    for name in ("items.csv.state", "other.onnx"):
        (tmp_path / name).write_text("Precious.")
    before = (target := tmp_path / line.split()[-1]).read_bytes()
    result = cli(*line.split())
    assert result.exit_code == 2 and "would overwrite" in said(result)
    assert target.read_bytes() == before


def test_a_page_never_becomes_the_models_settings(run, study, tmp_path):
    (tmp_path / "model.toml").rename("other.toml")
    run(
        "evaluate",
        study.table,
        "--labels",
        "truth",
        "--config",
        "other.toml",
        "--html",
        "model.toml",
        status=2,
    )
    assert not (tmp_path / "model.toml").exists()
