import pytest

from mcdcli.errors import UsageError
from mcdcli.settings import load_settings


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed = 1\npasses =\u00a020", "retype the no-break space"),
        ("pixels = \u201cunit\u201d", "retype the left double quotation mark"),
        ('```toml\npixels = "unit"\n```', "The line reads '```toml'"),
        ("seed = 1\npixels = unit\n", "The line reads 'pixels = unit'"),
        ('seed = 1\nclasses = ["a",', "The line reads 'classes = "),
    ],
)
def test_the_faulty_line_is_quoted(tmp_path, text, words):
    (tmp_path / "settings.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=f"not valid TOML.*{words}"):
        load_settings(None, tmp_path / "settings.toml", {})
