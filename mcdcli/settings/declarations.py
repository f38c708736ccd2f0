"""Every setting, declared once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from mcdcli.settings import columns
from mcdcli.settings import values as v
from mcdcli.settings.class_lists import class_names
from mcdcli.settings.options import declarations_of, declare
from mcdcli.settings.policy import CUDA, Policy
from mcdcli.tasks import TASKS

_FILTERS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
_OTHERS_FILTERS = (
    "opencv-linear",
    "opencv-area",
    "opencv-cubic",
    "tensorflow-bilinear",
    "tensorflow-nearest",
    "torchvision-bilinear",
    "torchvision-bicubic",
)

FOLDERS = "folders"  # in the place of a column: each image's folder
# Where a value may come from. The first wins.
LAYERS = ("upgrade", "flag", "variable", "file", "model", "default")

_sampling = partial(declare, "Sampling and referral")
_output = partial(declare, "The model's output")
_scaling = partial(declare, "Input scaling")
_images = partial(declare, "Images")
_tables = partial(declare, "Tables")
_inputs = partial(declare, "Several inputs, categories and text")
_cases = partial(declare, "Cases and spot checks")
_results = partial(declare, "Results", effect="presentation")
_speed = partial(declare, "Speed", effect="speed")


# fmt: off
@dataclass(frozen=True)
class Settings:
    """None, or an empty tuple, means that the setting was not given."""

    passes: int = _sampling(
        20, v.passes, "T",
        "Number of passes with dropout active; or auto, for as many as are nearly free, and at least 20.", short="-T")
    stop_early: bool = _sampling(
        False, v.switch, "", "Stop before T passes for an item whose passes agree. Adds the column passes.")
    seed: int = _sampling(
        0, v.whole(0), "N", "Picks the T dropout masks.")
    threshold: tuple[tuple[str, float], ...] | None = _sampling(
        None, v.thresholds, "[MEASURE=]X",
        "Refer when the measure is above X. Repeatable: any one refers. A bare number means std. "
        "Default for classification: std=0.1 and least_confidence=0.4, or borderline=0.4 where --cutoff is "
        "not 0.5; for segmentation, dice_spread=0.1; regression has none.",
        effect="referral", repeatable=True)
    refer_class: tuple[str, ...] = _sampling(
        (), v.names, "A,B", "Also refer whatever is predicted to be one of these.", effect="referral")
    dropout: float | None = _sampling(
        None, v.fraction, "P",
        "Insert dropout at this rate in a model that has none; in one that has some, override its rates.")
    dropout_at: tuple[str, ...] = _sampling(
        (), v.names, "WHERE",
        "Insert before the last weight layer (last, the default), each linear one (linear), all but the "
        "first (all), or layers named as inspect lists them.")
    only_dropout: tuple[str, ...] = _sampling(
        (), v.names, "SITES", "Keep only the last dropout site live (last), or those named as inspect lists them.")
    ensemble: tuple[Path, ...] = _sampling(
        (), v.each(v.path), "MODEL", "A further member, weighted equally. Repeatable.", repeatable=True)

    arch: str | None = declare(
        "Declared settings", None, v.architecture, "timm:NAME|torchvision:NAME",
        "The architecture, where MODEL is a .safetensors, .pth or .ckpt file of weights.")
    declared: str = declare(
        "Declared settings", "use", v.choice("use", "ignore"), "HOW",
        "Whether to use or ignore what the model's metadata and the files beside it declare.")

    task: str | None = _output(
        None, v.choice(*TASKS), "TASK", f"One of {', '.join(TASKS)}. Default: from the graph.")
    output_kind: str | None = _output(
        None, v.choice("logits", "probabilities", "log-probabilities"), "KIND",
        "logits, probabilities or log-probabilities. Default: from the graph.")
    output_name: str | None = _output(
        None, v.text, "NAME", "Which of several outputs holds the scores.")
    classes: tuple[str, ...] = _output(
        (), class_names, "A,B,...",
        "Class or output names, or a file of them: one a line, JSON or YAML. Default: the model's, else 0, 1, ...")
    positive: tuple[str, ...] = _output(
        (), v.names, "A,B,...", "Sum these classes in each pass and treat the task as binary.")
    cutoff: float = _output(
        0.5, v.fraction, "P", "Binary and multilabel: a mean, or a pass's vote, is positive from here up.")
    output_frame: str | None = _output(
        None, v.choice("whole", "centre"), "PART",
        "Segmentation: a smaller output covers the whole of the model's input, or only its centre. "
        "Required where no stride explains its size.")
    target_mean: tuple[float, ...] = _output(
        (), v.commas(v.number), "M", "Regression: added to the outputs; one value, or one per output.")
    target_std: tuple[float, ...] = _output(
        (), v.commas(v.above_zero), "S", "Regression: multiplies the outputs, before --target-mean is added.")
    tau: tuple[float, ...] = _output(
        (), v.commas(v.above_zero), "TAU", "Regression: the noise's precision, in original units.")
    noise_std: tuple[float, ...] = _output(
        (), v.commas(v.above_zero), "S", "Regression: the noise's spread, in place of --tau.")
    variance_head: str | None = _output(
        None, v.choice("variance", "log-variance", "std"), "KIND",
        "The second output, or second half of the columns, is the model's own noise estimate: "
        "variance, log-variance or std.")
    interval: float = _output(
        0.95, v.fraction, "LEVEL", "Regression: the level of lower and upper.")

    pixels: str | None = _scaling(
        None, v.choice("unit", "raw", "signed", "imagenet"), "RANGE",
        "How the model's images were scaled in training: unit (0..1), raw (0..255), signed (-1..1) or "
        "imagenet. Required for images, except with --input-mean or a uint8 input.")
    input_mean: tuple[float, ...] = _scaling(
        (), v.commas(v.number), "M,...", "Subtracted: one value, or one per channel (of 0..1) or feature.")
    input_std: tuple[float, ...] = _scaling(
        (), v.commas(v.above_zero), "S,...", "Divided by, after --input-mean: likewise one value or several.")
    scaler: Path | columns.ScalerRows | None = _scaling(
        None, columns.scaler, "FILE",
        "A CSV of feature,mean,scale, or JSON, that names, orders and standardises the features.")

    size: tuple[int, int] | None = _images(
        None, v.size, "N|HxW", "The image size that the model takes. Required where the model does not say.")
    resize: str = _images(
        "stretch", v.choice("stretch", "crop", "pad", "squash"), "HOW",
        "stretch; crop (short side to --resize-to, then the centre); squash (both sides, then the centre); or pad.")
    resize_to: int | None = _images(
        None, v.whole(1, 16384), "N", "With --resize crop or squash: the short side before the cut. Default: the size.")
    crop_rounding: str | None = _images(
        None, v.choice("even", "down"), "HOW",
        "How the cut rounds a margin of half a pixel: even (the default, as torchvision) or down (as transformers).")
    interpolation: str = _images(
        "bilinear", v.choice(*_FILTERS, *_OTHERS_FILTERS), "FILTER",
        f"Pillow's {', '.join(_FILTERS)}; or {', '.join(_OTHERS_FILTERS)}.")
    channels: int | None = _images(
        None, v.whole(1, 4), "N", "Colour channels. Default: from the model, else 3.")
    layout: str | None = _images(
        None, v.choice("nchw", "nhwc"), "ORDER",
        "nchw or nhwc. Default: from the model. For a table or arrays, nhwc says that channels are stored last.")
    bgr: bool = _images(
        False, v.switch, "", "The model takes blue first, as OpenCV reads images.")
    bands: tuple[int, ...] = _images(
        (), v.commas(v.whole(1, 65535)), "N,...",
        "The bands or channel pages that the model gets, in its order, counted from 1.")
    alpha: str | None = _images(
        None, v.choice("white", "black", "drop"), "HOW",
        "Lay transparency on white (the default) or on black, or drop that band.")
    levels: tuple[float, ...] = _images(
        (), v.levels, "LOW,HIGH",
        "The stored values that mean black and white, such as 0,4095. Default: from the file.")
    fast_decode: bool = _images(
        False, v.switch, "",
        "Decode large JPEGs at reduced scale; with --device cuda, decode and resize JPEGs there. "
        "Changes scores slightly.")
    no_exif: bool = _images(
        False, v.switch, "", "Do not apply EXIF orientation, for models trained without it.")
    id_root: Path | None = _images(
        None, v.path, "DIR",
        "Image ids are paths relative to this. Default: the input folder; with several inputs, as typed.",
        effect="selection")
    include: tuple[str, ...] = _images(
        (), v.each(v.text), "GLOB", "In folders, read only files that match. Repeatable.",
        effect="selection", repeatable=True)
    exclude: tuple[str, ...] = _images(
        (), v.each(v.text), "GLOB", "In folders, skip files and subfolders that match. Repeatable.",
        effect="selection", repeatable=True)
    image_column: str | None = _images(
        None, v.text, "NAME", "Read image paths from this column of a table.", effect="selection")

    id_column: str | None = _tables(
        None, v.text, "NAME", "The column of ids. Default: one named id, else the data row's number from 1.",
        effect="selection")
    features: tuple[str, ...] = _tables(
        (), v.names, "A,B,...",
        "Feature columns, or globs, in the model's order. Default: all but the id, the label and --ignore-columns.")
    ignore_columns: tuple[str, ...] = _tables(
        (), v.names, "A,B,...", "Columns, or globs, that are not features.", effect="selection")
    delimiter: str | None = _tables(
        None, v.delimiter, "CHAR", "The field separator, or tab. Default: guessed.")
    decimal: str | None = _tables(
        None, v.choice(".", ","), "CHAR", "The decimal mark: a point or a comma. Default: guessed.")
    encoding: str | None = _tables(
        None, v.encoding, "NAME", "The text encoding. Default: guessed.")
    skip_rows: int | None = _tables(
        None, v.whole(0), "N", "Lines above the header. Default: guessed.", effect="selection")
    no_header: bool = _tables(
        False, v.switch, "", "The first row is data.", effect="selection")
    sheet: str | None = _tables(
        None, v.text, "NAME", "Which sheet of a workbook to read. Default: the only one that holds something.",
        effect="selection")

    input: columns.Lists = _inputs(
        (), columns.bindings, "NAME=A,B",
        "The columns, globs or array for one of the model's inputs. Repeatable. Default: the column of its name.",
        repeatable=True)
    shape: tuple[tuple[str, tuple[int, ...]], ...] = _inputs(
        (), columns.shapes, "[NAME=]AxBxC",
        "One item's shape, where the model does not say. Repeatable, for several inputs.", repeatable=True)
    categories: columns.Lists = _inputs(
        (), columns.categories, "FILE",
        "JSON that lists each text column's values; the model gets a value's place, from 0.")
    missing: str = _inputs(
        "refer", v.choice("refer", "nan", "mean"), "HOW",
        "For a gap in a row: refer it; hand the model nan, or an empty string; or take the scaler's mean.")
    text_column: str | tuple[str, ...] | None = _inputs(
        None, columns.one_or_pair, "NAME",
        "The column with the text that the model reads. Give it twice for a pair of sentences. "
        "It is copied to the results.", repeatable=True)
    tokenizer: Path | None = _inputs(
        None, v.path, "FILE", "The text's tokenizer. Default: tokenizer.json beside the model.")
    max_tokens: int | None = _inputs(
        None, v.whole(1, 1 << 16), "N", "Longer texts are cut. Default: the model's limit.")

    case: str | None = _cases(
        None, v.unless_empty(v.text), "COLUMN",
        "Items with the same value in this column, or in the same folder (folders), are one case, such as a "
        "patient. Adds the column case.", effect="selection")
    case_pattern: str | None = _cases(
        None, v.unless_empty(v.pattern), "REGEX",
        "In place of --case: the case is the first group of this match on the id.",
        effect="selection")
    spot_check: float | None = _cases(
        None, v.share, "RATE",
        "Pick this share of all items, or cases, for review, so that audit can test the promise.",
        effect="referral")

    format: str | None = _results(
        None, v.choice("csv", "tsv", "jsonl", "parquet", "table"), "FORMAT",
        "csv, tsv, jsonl, parquet or table. Default: by the suffix of -o; else a table on a terminal "
        "and CSV in a pipe.")
    keep: tuple[str, ...] = _results(
        (), v.names, "A,B", "Copy these input columns, or globs, through. A name that clashes gets the prefix input_.")
    per_class: bool = _results(
        False, v.switch, "", "Add mean_<class> and std_<class>.")
    per_pass: bool = _results(
        False, v.switch, "", "Add pass_1 to pass_T.")
    only_referred: bool = _results(
        False, v.switch, "", "Write only the referred rows.")
    maps: Path | None = _results(
        None, v.path, "DIR", "Segmentation: write each image's per-pixel arrays and a heat map here.")
    maps_size: str = _results(
        "model", v.choice("model", "source"), "WHICH",
        "Draw the heat map over what the model saw (model); or over the source at its own size, with the "
        "predicted mask beside it (source).")
    areas: bool = _results(
        True, v.switch, "",
        "Segmentation: write area_<class>, area_std_<class> and the measure dice_spread. On by default; without "
        "them, the default threshold goes on the most uncertain pixels.", negatable=True)

    device: str = _speed(
        "auto", v.device, "DEVICE", "auto, cpu, cuda, cuda:N or mps. auto starts CUDA only for work that repays that.")
    engine: str = _speed(
        "auto", v.choice("auto", "onnxruntime", "torch"), "ENGINE", "auto, onnxruntime or torch.")
    precision: str = _speed(
        "float32", v.choice("float32", "float16"), "TYPE",
        "On a GPU: float32, or float16, which is faster and changes scores slightly.", effect="figures")
    compile: bool = _speed(
        False, v.switch, "", "On a GPU: fuse the graph with torch.compile, which takes some seconds at the start.")
    batch_size: int | None = _speed(
        None, v.whole(1), "N", "Items per call of the model. Default: sized to the processor's cache, or to the GPU.")
    threads: int | None = _speed(
        None, v.whole(1, 1024), "N", "Threads to work with. Default: the cores that this process may use.")

    # The rest has no flags. It says where the values came from, and is set once, as they load.
    policy: Policy | None = None  # the [policy] table of their file
    superseded: Policy | None = None  # in its place, when `calibrate` renews that policy
    layers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False, repr=False)
    # The default of --tokenizer: a file beside the model, or the one that a folder or an adapted model holds.
    model_folder: Path | None = field(default=None, compare=False)
    reduced_labels: bool = field(default=False, compare=False)  # as the model's processor declares
    own_tokenizer: Callable[[], str] | None = field(default=None, compare=False, repr=False)
    own_text_configuration: Mapping[str, Any] | None = field(default=None, compare=False)
    trims_texts: bool = field(default=False, compare=False)  # of their spaces, as other cells are
    held_decoder: str | None = None  # of JPEGs, where a state holds one: CUDA, or cpu

    @property
    def decodes_on_cuda(self) -> bool:
        """Whether --fast-decode reads JPEGs on CUDA. That moves the figures, so it never hangs on --device auto."""
        held = (self.policy.decoder or "cpu") if self.policy else self.held_decoder
        return self.fast_decode and (held or self.device).startswith(CUDA)

    @property
    def text_columns(self) -> tuple[str, ...]:
        """None, one or a pair. `text_column` holds one as a plain string, which is how it is stored."""
        return (self.text_column,) if isinstance(self.text_column, str) else self.text_column or ()

    @property
    def has_cases(self) -> bool:
        return bool(self.case or self.case_pattern)

    @property
    def case_column(self) -> str | None:
        """The input's column that the cases come from. None where the ids tell them."""
        return self.image_column if self.case == FOLDERS else self.case

    @property
    def carried(self) -> tuple[str, ...]:
        """The input's columns that go with an item to its row."""
        return tuple(dict.fromkeys(filter(None, (*self.keep, self.case_column))))

    def origin(self, name: str) -> str:
        """Return the layer that a value comes from."""
        return next((layer for layer in LAYERS if name in self.layers.get(layer, ())), "default")

    def with_layer(self, layer: str, values: Mapping[str, Any]) -> Self:
        """Return the settings with these values in place of the layer's own. Higher layers still win."""
        layers = {**self.layers, layer: values}
        ranked = [layers.get(each, {}) for each in LAYERS] + [vars(Settings)]
        touched = self.layers.get(layer, {}).keys() | values.keys()
        found = {name: next(each[name] for each in ranked if name in each) for name in touched}
        return replace(self, layers=layers, **found)
# fmt: on


DECLARATIONS = declarations_of(Settings)
NEGATIONS = {f"no_{name}": name for name, each in DECLARATIONS.items() if each.negatable}
