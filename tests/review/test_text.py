"""The text that a text model read stands where a picture would."""

from tests.inputs.text.test_text import Averaging, exported
from tests.labelled_study import write_csv
from tests.review.clinic import listed, texts

TEXTS = {
    "markup": "good <img src=x onerror=alert(1)></script> & <b>bad</b>\n\n  the plot",
    "long": "very " * 2000 + "x" * 500,
}
SIZES = """(() => {
    const [text, answer] = ["text", "answer"].map((id) => document.getElementById(id));
    const below = innerHeight - answer.getBoundingClientRect().bottom;
    return [text.scrollWidth - text.clientWidth, text.offsetHeight, below];
})()"""


def test_the_text_is_shown_whole_wrapped_and_as_text(review, open_page, tmp_path):
    column = "detail"  # which the results call input_detail
    _, model = exported(Averaging, "onnx", tmp_path / "model")
    table = write_csv(
        tmp_path / "t.csv", [["id", column, "site"], *([*each, "north"] for each in TEXTS.items())]
    )
    page = open_page(review(model, table, "--text-column", column, "--keep", "site", "--threshold", 0)[0])
    assert sorted(listed(page)) == sorted(TEXTS)
    for name in listed(page):
        assert texts(page, "#text") == [TEXTS[name]] and texts(page, "#words dt") == ["site"]
        too_wide, height, below_buttons = page.evaluate(SIZES)
        assert too_wide == 0 and height > 60 and below_buttons >= 0
        page.keyboard.press("j")
