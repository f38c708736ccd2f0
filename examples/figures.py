"""One look for every figure, and small files."""

import io

from matplotlib import rcParams
from matplotlib.figure import Figure
from PIL import Image

# Told apart with any kind of colour vision.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#666666"

rcParams.update(
    {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
)


def new_figure(width, height):
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure, path):
    drawn = io.BytesIO()
    figure.savefig(drawn, dpi=110, format="png")
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
