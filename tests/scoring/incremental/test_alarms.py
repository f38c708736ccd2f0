"""A kill loses no alarm, and the mail gives away no spot check."""

import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from mcdcli.scoring.incremental import ledger
from tests.scenes import CANCER, DIGITS, DOUBTFUL, IMAGES, patients, policy_for, put, rows_of


def test_whichever_commit_a_run_dies_at_its_alarms_come(update, monkeypatch):
    policy = policy_for(DIGITS, "p.toml", calibration_items=500, calibration_referred=25)
    put("in/0_broken.png", b"")
    for number in range(60):
        put(f"in/{number + 1}.png", DOUBTFUL)
    monkeypatch.setattr("mcdcli.scoring.incremental.update._COMMIT_SECONDS", 0)
    monkeypatch.setattr("mcdcli.scoring.pipeline.shard_size", lambda *_: 25)
    commit, flags = ledger.Ledger.commit, ("--config", policy, "--metrics-file", "m.prom")
    for fatal in count(1):
        steps, output = count(1), f"{fatal}.csv"

        def dying(self, steps=steps, fatal=fatal):
            commit(self)
            if next(steps) == fatal:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(ledger.Ledger, "commit", dying)
            killed = update(*flags, output=output, status=130)
        if "could not be scored" in killed.stderr:
            break  # it had said all that it had to say
        told = killed.stderr + update(*flags, output=output, status=3).stderr
        assert "1 item could not be scored" in told and "0_broken.png" in told
        assert "100.0% of the 60 items" in " ".join(told.split())  # each counts, and counts once
        assert 'mcdcli_drift{name="m"} 1' in Path("m.prom").read_text()
        assert not update(*flags, "-q", output=output).stderr
    assert fatal > 5


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signal")
def test_a_signal_that_a_library_turns_into_an_error_is_an_interruption(tmp_path):
    """Native code does that to an exception that is raised while it is being imported."""
    code = f"""import os, sys
class Hook:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            try:
                os.kill(os.getpid(), {signal.SIGTERM})
                while True: pass
            except KeyboardInterrupt:
                raise ImportError("initialization failed") from None
sys.meta_path.insert(0, Hook())
from mcdcli.cli.app import main
main()"""
    line = [sys.executable, "-c", code, "score", DIGITS, IMAGES, "--metrics-file", tmp_path / "m.prom"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")
    assert 'mcdcli_exit_status{name="m"} 130' in (tmp_path / "m.prom").read_text()


@pytest.mark.parametrize("flags", [(), ("--refer-class", "malignant"), ("--print-class", "malignant,benign")])
def test_a_spot_checks_line_tells_nothing_of_the_answer(update, flags):
    put("t.csv", patients(200))
    printed = update("--print-referrals", "--spot-check", 0.5, *flags, model=CANCER, inputs=["t.csv"]).stdout
    lines, rows = dict(line.split("\t", 1) for line in printed.splitlines()), rows_of(Path("r.csv"))
    picked = [row for row in rows if row["spot_check"] == "true"]
    assert {"spot_check", "uncertain"} <= {row["reason"] for row in picked}
    assert {lines[row["id"]] for row in picked} == {
        "\tspot_check\tpicked at random, to check the answers that are let through"
    }
    others = [row for row in rows if row["refer"] == "true" and row not in picked]
    assert others and all(lines[row["id"]].startswith(row["prediction"] + "\t") for row in others)
