"""Commands that print no rows still say when a picture's scale is in doubt."""

import numpy as np
from PIL import Image

from tests.labelled_study import said
from tests.scenes import DIGITS


def test_evaluate_and_report_name_the_remedy(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for digit in range(3):
        (folder := tmp_path / "in" / str(digit)).mkdir(parents=True)
        values = np.random.default_rng(digit).integers(0, 4096, (28, 28), np.uint16)
        Image.fromarray(values).save(folder / "a.png")
    cli("score", DIGITS, "in", "-o", "r.csv")
    (tmp_path / "known.toml").write_text(f'levels = "0,4095"\n{DIGITS.with_suffix(".toml").read_text()}')
    for line in (
        ("evaluate", DIGITS, "in", "--labels", "folders"),
        ("report", "r.csv", "--images", "in", "-o", "r.html"),
    ):
        for flags in ((), ("--config", "known.toml")):
            result = cli(*line, *flags, "-q")
            assert result.exit_code == 0, said(result)
            assert ("3 of 3 pictures" in said(result) and "--levels" in said(result)) == (not flags)
