import pytest

from mcdcli.errors import McdcliWarning
from tests.inputs.reading import read_text

pytestmark = pytest.mark.filterwarnings("error::mcdcli.errors.McdcliWarning")


@pytest.mark.parametrize(
    ("text", "line"), [("a,b\n1,2\n,\n3,4\n", 3), ("a;b\r\n;\r\n1;2\r\n3;4\r\n", 2), ("a,b\n1,2\n\n3,4", 3)]
)
def test_an_empty_row_that_shifts_the_numbers_is_warned_of(tmp_path, text, line):
    with pytest.warns(McdcliWarning, match=f"empty row on line {line}"):
        found = read_text(tmp_path, text, 2)
    assert (found.ids, found.x.tolist()) == (["1", "2"], [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    "text", ["a,b\n1,2\n3,4\n,\n\n", "id,a,b\np,1,2\n,,\nq,3,4\n", "a,b\r\r\n1,2\r\r\n3,4\r\r\n"]
)
def test_one_that_shifts_nothing_is_not(tmp_path, text):
    assert read_text(tmp_path, text, 2).x.tolist() == [[1, 2], [3, 4]]
