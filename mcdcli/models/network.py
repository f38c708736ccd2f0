"""A model file, opened on the fastest engine that runs it, through the cache."""

import os
import sys
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models import cache
from mcdcli.models.description import Description, Draft, Plan, Program, description_from_json, plan_from_json
from mcdcli.models.files import identify, model_hash
from mcdcli.models.folders.export import as_onnx_file
from mcdcli.models.survey import ShapeRefusedError, last_line, survey
from mcdcli.records import Shapes
from mcdcli.settings import Settings


class Network:
    """With a warm cache this imports neither torch nor onnx."""

    def __init__(self, path: Path, settings: Settings, threads: int, stages: bool = False) -> None:
        self._stages = stages
        self.path, self._settings, self._threads = path, settings, threads
        self.is_folder = (found := identify(path)) == "folder"
        self._format = "onnx" if self.is_folder else found
        self.hash = model_hash(path)
        self.device = self._onnx_device() if self._format == "onnx" else self._torch_device()
        edits = (settings.dropout, settings.dropout_at, settings.output_name, bool(settings.variance_head))
        self._key = cache.cache_key(self.hash, edits, settings.only_dropout, self.is_folder and settings.size)
        self.description = self._describe()
        self.fallback: str | None = None  # why ONNX Runtime could not take a torch model

    def compile(self, shapes: Shapes) -> tuple[Plan, Program]:
        try:
            plan, program = self._compile(shapes)
        except ShapeRefusedError as error:
            raise ShapeRefusedError(f"{self.path}: {error}") from error
        program.tune()
        return plan, program

    def _compile(self, shapes: Shapes) -> tuple[Plan, Program]:
        if self._format != "onnx" and (self._settings.engine == "torch" or self.device != "cpu"):
            return survey(self._draft, shapes)
        from mcdcli.models.onnx.runtime import RUNTIME_VERSION, OrtProgram

        key = cache.cache_key(self._key, shapes, self._stages, RUNTIME_VERSION)
        facts, files = cache.fetch(key) or ({}, {})
        if files:
            plan = plan_from_json(facts["plan"])
            return plan, OrtProgram(files, plan.widest_in_head, self.device)
        plan, program = survey(self._draft, shapes)
        if self._format != "onnx":
            program = self._exported(plan, program, key)
        if isinstance(program, OrtProgram):
            cache.store(key, {"plan": asdict(plan)}, program.files)
            del self._draft  # its copy of the weights is no longer needed
        return plan, program

    def _describe(self) -> Description:
        if stored := cache.fetch(self._key):
            return description_from_json(stored[0])
        description = self._draft.description
        if self.is_folder:  # its export loses nothing, so attention without dropout had none
            description = replace(description, warnings=())
        cache.store(self._key, asdict(description), {})
        return description

    @cached_property
    def _draft(self) -> Draft:
        if self._format == "onnx":
            from mcdcli.models.onnx.draft import open_onnx

            export = as_onnx_file(self.path, self.hash, self._settings.size)
            with export if self.is_folder else nullcontext(self.path) as file:
                draft: Draft = open_onnx(file, self._settings, self.device, self._stages)
        else:
            from mcdcli.models.torch.draft import TorchDraft

            draft = TorchDraft(
                self.path, self._format, self._settings, self.device, self._threads, self._stages
            )
        # A long-lived scorer may read the file long after hashing it, and must not cache the wrong network.
        if model_hash(self.path) != self.hash:
            raise McdcliError(f"{self.path} changed while it was in use; run again.")
        return draft

    def _exported(self, plan: Plan, program: Program, key: str) -> Program:
        import torch

        from mcdcli.models.torch.export import through_onnx, would_fail_again

        failure_key = cache.cache_key(key, "failure", str(torch.__version__))
        known = cache.fetch(failure_key)
        self.fallback = known[0]["fallback"] if known else None
        if known is None:
            try:
                return through_onnx(program, plan, self.description)
            except Exception as error:  # the exporter fails in many ways, and torch can still run the model
                self.fallback = last_line(str(error).partition("\n")[0].partition("[Caused by")[0] or error)
                if would_fail_again(error):
                    cache.store(failure_key, {"fallback": self.fallback}, {})
        if self._settings.engine == "onnxruntime":
            raise McdcliError(f"{self.path} does not export to ONNX ({self.fallback}); use --engine torch.")
        return program

    def _onnx_device(self) -> str:
        from mcdcli.models.onnx.runtime import has_cuda

        device = self._settings.device
        if self._settings.engine == "torch":
            raise UsageError(f"--engine torch runs TorchScript and .pt2 files, but {self.path} runs as ONNX.")
        if device == "mps" or (device.startswith("cuda") and not has_cuda()):
            raise McdcliError(
                f"ONNX Runtime cannot use --device {device} here. For CUDA, replace the package onnxruntime "
                "with onnxruntime-gpu; or give a TorchScript or .pt2 file; or use --device cpu."
            )
        return device if device != "auto" else "cuda" if has_cuda() and _may_have_nvidia_gpu() else "cpu"

    def _torch_device(self) -> str:
        device, engine = self._settings.device, self._settings.engine
        if device == "cpu" or (device == "auto" and (engine == "onnxruntime" or not _may_have_nvidia_gpu())):
            return "cpu"
        if engine == "onnxruntime":
            raise UsageError(f"On --device {device} torch files run on torch; remove --engine onnxruntime.")
        from mcdcli.models.torch.devices import available_device

        return available_device(device)


def _may_have_nvidia_gpu() -> bool:
    """Asking torch would cost seconds on every run without one."""
    if sys.platform == "win32":
        return os.path.exists(os.path.expandvars(r"%SystemRoot%\System32\nvcuda.dll"))
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
