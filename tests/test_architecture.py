"""The shape of the package, as docs/architecture.md describes it."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import mcdcli

PACKAGE = Path(mcdcli.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text()
    for path in PACKAGE.rglob("*")
    if path.suffix in (".py", ".js", ".css", ".html")
}
HEAVY = {
    *(
        "numpy",
        "pyarrow",
        "scipy",
        "PIL",
        "torch",
        "torchvision",
        "onnx",
        "onnx_ir",
        "onnxruntime",
        "matplotlib",
    ),
    *("jinja2", "distributed", "pydicom", "rich", "sqlite3", "platformdirs", "xopen"),
    *("tifffile", "imagecodecs", "openpyxl", "transformers", "timm", "yaml"),
}


def naming(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


@pytest.fixture(scope="module")
def graph():
    """Imports inside functions count too."""
    return grimp.build_graph("mcdcli", include_external_packages=True, cache_dir=None)


def test_there_is_no_import_circle(graph):
    ours = {name for name in graph.modules if name.startswith("mcdcli.")}
    order = TopologicalSorter({name: graph.find_modules_directly_imported_by(name) & ours for name in ours})
    assert len(list(order.static_order())) == len(ours) > 100


def test_an_import_inside_a_function_leads_to_a_heavy_library(graph):
    for name, text in SOURCES.items():
        functions = (
            [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.FunctionDef)]
            if name.endswith(".py")
            else []
        )
        for node in (
            n for each in functions for n in ast.walk(each) if isinstance(n, ast.Import | ast.ImportFrom)
        ):
            stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            named = {
                each
                for alias in node.names
                for each in (stem + alias.name, stem[:-1], (stem + alias.name).split(".")[0])
            }
            reached = named.union(*(graph.find_upstream_modules(each) for each in named & graph.modules))
            assert reached & HEAVY, f"{name}:{node.lineno}"


def test_help_loads_no_numpy():
    code = "import sys, mcdcli.cli.app as app; app.build_app(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_torchs_private_calls_stand_in_one_module():
    assert naming(
        r"torch\.(\w+\.)*_[A-Za-z]|torch\S* import _[a-z]|\._c\b|\._type\(|(?<!self)[.\"]_schema\b"
    ) == {"models/torch/jit.py"}


def test_no_message_points_to_a_file_that_the_wheel_lacks():
    assert naming(r"docs/|examples/|README|\.md\b") == set()
