"""Texts that a release cut at a limit left over from training, and padded unasked."""

from pathlib import Path

from tests.scenes import assert_same_rows, column, put, rows_of
from tests.upgrade.test_states import OUTPUT, UNCOMPARED, resume  # noqa: F401

RUN = ("t.csv", "--text-column", "text")


def test_a_policy_keeps_the_tokens_that_it_was_calibrated_on(resume, cli):  # noqa: F811
    _, old = resume("leftover")
    put("tokenizer_config.json", '{"truncation_side": "left"}')  # which the release passed over
    for how in (("-o", "plain.csv"), ("-o", "new.csv", "--incremental", "--settle", 0)):
        done = cli("score", "model.onnx", "t.csv", "--config", "policy.toml", *how)
        assert done.exit_code == 0 and "keeps its old reading" in done.stderr
        assert column(Path(how[1]), "mean") == [row["mean"] for row in old]
    today = cli("score", "model.onnx", *RUN, "--max-tokens", 4).stdout
    assert column(today, "mean")[0] != old[0]["mean"]


def test_a_state_does_not_mix_the_two_readings(resume):  # noqa: F811
    run, old = resume("leftover", *RUN)
    for _ in range(2):
        assert "not cut, padded or cased as transformers does" in run(status=2).stderr
    run("--rescore")
    assert "Nothing new" in run().stderr
    means = {row["id"]: row["mean"] for row in rows_of(OUTPUT)}
    assert [means[row["id"]] == row["mean"] for row in old] == [False, True]


def test_a_state_goes_on_padding_where_its_tokens_stay_the_same(resume):  # noqa: F811
    run, old = resume("padded", *RUN)
    put("t.csv", Path("t.csv").read_text() + f"again,{old[1]['text']}\n")
    assert "1 new item" in run().stderr and "Nothing new" in run().stderr
    assert_same_rows(rows_of(OUTPUT), [*old, old[1] | {"id": "again"}], but=UNCOMPARED)


def test_a_policys_results_are_explained_with_its_own_tokens(resume, cli):  # noqa: F811
    resume("leftover")
    put("tokenizer_config.json", '{"truncation_side": "left"}')
    policy = ("--config", "policy.toml")
    cli("score", "model.onnx", "t.csv", *policy, "--spot-check", 1, "-o", "new.csv")
    done = cli("report", "new.csv", *policy, "--explain", "model.onnx", "-o", "new.html")
    assert "Explained 2 of 2" in done.stderr


def test_a_policy_goes_on_trimming_its_texts(resume, cli):  # noqa: F811
    resume("leftover")
    put("spaced.csv", "id,text\na, good film \n")
    assert column(cli("score", "model.onnx", "spaced.csv", "--config", "policy.toml").stdout, "text") == [
        "good film"
    ]
