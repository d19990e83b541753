"""Merging adapters into a checkpoint."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from . import _native
from .device import Device, shared
from .session import Path
from .waiting import interruptibly


@dataclass(frozen=True)
class MergeSummary:
    changed: list[str]
    copied: int
    skipped: int
    bytes: int
    warnings: list[str]


def merge(
    base: Path,
    adapters: Path | Iterable[Path] | Mapping[str, float] | Mapping[os.PathLike[str], float],
    output: Path,
    *,
    alpha: float | Mapping[str, float] | Mapping[os.PathLike[str], float] | None = None,
    dtype: str | None = None,
    keep_dtype: bool = False,
    convert_all: bool = False,
    rename: Mapping[str, str] | None = None,
    skip: Iterable[str] = (),
    trust_layout: bool = False,
    device: Device | int | str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> MergeSummary:
    """Writes `output`, whole or not at all, as `graphrun merge` does.

    `adapters` is a path, several, or a scale for each. `alpha` is for adapters whose files have none: one number,
    or one for each path. `progress` is told the bytes that are done and those in all.
    """
    paths = [adapters] if isinstance(adapters, str | os.PathLike) else adapters
    scales = list(paths.items()) if isinstance(paths, Mapping) else [(path, 1.0) for path in paths]
    alphas = list(alpha.items()) if isinstance(alpha, Mapping) else [(path, alpha) for path, _ in scales]
    request = {
        "base": base,
        "output": output,
        "adapters": scales,
        "alphas": [] if alpha is None else alphas,
        "dtype": dtype,
        "keep_dtype": keep_dtype,
        "convert_all": convert_all,
        "rename": list((rename or {}).items()),
        "skip": [skip] if isinstance(skip, str) else list(skip),
        "trust_layout": trust_layout,
    }
    opened, cancelled = shared(device), threading.Event()

    def goes_on(done: int, total: int) -> bool:
        if progress:
            progress(done, total)
        return not cancelled.is_set()

    return MergeSummary(**interruptibly(lambda: _native.merge(request, opened._native, goes_on), cancelled.set))
