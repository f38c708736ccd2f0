"""Suggest the flags that would make a GPU faster, where they would pay."""

from collections.abc import Iterator, Sequence

from mcdcli.models.description import Plan
from mcdcli.sampling.budget import item_work
from mcdcli.sampling.sampler import Sampler
from mcdcli.settings import Settings

# From trials on an H100.
_GPU_RATE = 15e12  # multiplications a second, in float32
_HALF_GAIN = 3
_PILLOW_RATE = 1700  # photographs a second, on 16 threads
_COMPILE_SECONDS = 30  # compiling took up to 14 s, and then halved the time
_NOTICED_SECONDS = 5
_LEAST_WORK = 10**7  # an item with less waits for its upload and its figures, and not for the model


def advice_after(sampler: Sampler, has_jpegs: bool) -> list[str]:
    """Return the advice for a run's closing summary."""
    if not sampler.on_gpu or any(member.network.fallback for member in sampler.members):
        return []
    plans, settings = [member.plan for member in sampler.members], sampler.settings
    return list(gpu_advice(plans, settings, settings.passes, sampler.items_run, has_jpegs))


def gpu_advice(
    plans: Sequence[Plan], settings: Settings, passes: int, items: int | None, has_jpegs: bool
) -> Iterator[str]:
    """Yield a sentence for each flag. `items` is how many a run had, or None before any run."""
    work, is_single = item_work(plans, passes), settings.precision == "float32"
    seconds = work / _GPU_RATE / (1 if is_single else _HALF_GAIN)

    def takes(at_least: float, each: float) -> bool:
        return items is None or items * each >= at_least

    if work >= _LEAST_WORK and is_single and not settings.policy and takes(_NOTICED_SECONDS, seconds):
        yield "On a GPU, --precision float16 should be faster. It moves the figures a little, so calibrate with it."
    may_compile = not settings.compile and not any(plan.any_length for plan in plans)
    if work >= _LEAST_WORK and may_compile and takes(_COMPILE_SECONDS, seconds):
        yield f"On a GPU, --compile should repay its start from about {_round(_COMPILE_SECONDS / seconds):,} items."
    waits_for_reading = has_jpegs and seconds < 1 / _PILLOW_RATE and takes(_NOTICED_SECONDS, 1 / _PILLOW_RATE)
    if waits_for_reading and not settings.decodes_on_cuda and not settings.policy:
        yield (
            "A GPU would wait for JPEGs to be read; --device cuda --fast-decode decodes them there. It moves the "
            "figures, so calibrate with it."
        )


def _round(count: float) -> int:
    return max(int(float(f"{count:.1g}")), 1)
