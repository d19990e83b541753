"""A graph on a device."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from . import _native
from .arrays import DTYPES, Array, ArrayFor, Lent, Recycler, lend
from .device import Device, DeviceTensor, shared, to_array
from .errors import Error, InvalidError
from .waiting import T, interruptibly, start

Path = str | os.PathLike[str]
Memory = bytes | bytearray | memoryview
# NumPy arrays, device tensors, any tensor with `__dlpack__`, or anything that NumPy makes an array of.
Inputs = Mapping[str, object] | None
Named = list[tuple[str, Lent | _native.DeviceTensor]]
Number = float


@dataclass(frozen=True)
class Port:
    """An input or an output. A dimension that can vary is its name, and what is not known is None."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Timing:
    """Medians of one replay, in microseconds."""

    gpu_us: float
    wall_us: float
    runs: int
    steps: list[tuple[str, float]]


@dataclass(frozen=True)
class Verdict:
    """How an output compares with the reference. It is true if it passes."""

    name: str
    passes: bool
    error: float
    tolerance: float
    node: str | None
    report: str

    def __bool__(self) -> bool:
        return self.passes


class Session:
    """An ONNX model or a graph file, for inputs of any shapes.

    Calls from several threads take turns. For runs that overlap, give each thread a session: they share the weights.
    """

    def __init__(
        self,
        path: Path | Memory,
        *,
        external_data: Mapping[str, Memory] | None = None,
        float: str | None = None,
        keep_f32: Iterable[str] = (),
        weights: Mapping[str, Path] | None = None,
        params: Mapping[str, Number | str | range] | None = None,
        pairs: Mapping[str, str] | None = None,
        outputs: Iterable[str] = (),
        device: Device | int | str | None = None,
        mmap: bool = False,
        keep_weights: bool = False,
        split: Number | None = None,
    ) -> None:
        """`outputs` names more values to return. Files are copied into memory, unless `mmap` is set.

        `pairs` makes state of inputs, as in `{"past_key_values.*": "present.*"}`. In place of a path there may be the
        bytes of an ONNX model, with any files of its `external_data` by their locations.
        """
        files = [(location, bytes(data)) for location, data in (external_data or {}).items()]
        if files and not isinstance(path, Memory):
            raise InvalidError("external_data is for a model in memory, and a file has its own beside it")
        origin = (bytes(path), files) if isinstance(path, Memory) else path
        options = {
            "float": float,
            "keep_f32": [keep_f32] if isinstance(keep_f32, str) else list(keep_f32),
            "params": [(name, param_text(name, value)) for name, value in (params or {}).items()],
            "pairs": list((pairs or {}).items()),
            "weights": list((weights or {}).items()),
            "outputs": [outputs] if isinstance(outputs, str) else list(outputs),
            "mmap": mmap,
            "keep_weights": keep_weights,
            "split": None if split is None else int(split),
        }
        self._recycler = Recycler()
        self.device: Device = shared(device)
        self._native = interruptibly(lambda: _native.Session(origin, self.device._native, options))
        self._float_inputs = dict(self._native.float_inputs())

    @property
    def inputs(self) -> dict[str, Port]:
        return ports(self._native.inputs())

    @property
    def outputs(self) -> dict[str, Port]:
        """Their shapes are known if every dimension of the inputs has a value."""
        return ports(self._native.outputs())

    @property
    def params(self) -> dict[str, Number | str | list[Number | str] | None]:
        return dict(self._native.params())

    def run(self, inputs: Inputs = None, *, out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Runs the graph. An output goes into its array in `out`, if it has one, and otherwise into a new one."""
        results = self._run(self._named(inputs), partial(self._array_in, out) if out else self._recycler.array_for)
        if out and (unknown := out.keys() - results.keys()):
            raise InvalidError(f"the graph has no output named {min(unknown)!r}")
        return results

    def _array_in(self, out: Mapping[str, Array], name: str, dtype: str, shape: Sequence[int]) -> tuple[Array, Lent]:
        if name not in out:
            return self._recycler.array_for(name, dtype, shape)
        array = out[name]
        if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (DTYPES[dtype], tuple(shape)):
            raise InvalidError(f"the output {name!r} needs an array of {DTYPES[dtype]} {tuple(shape)}")
        return array, lend(array)

    def run_on_device(self, inputs: Inputs = None) -> dict[str, DeviceTensor]:
        """The same, with the outputs left on the device."""
        return {name: DeviceTensor(tensor) for name, tensor in self._run(self._named(inputs), None).items()}

    def _run(self, given: Named, array_for: ArrayFor | None) -> dict[str, Any]:
        try:
            results = self._native.run(given, array_for, False)
            if results is None:
                self._interruptibly(partial(self._native.plan, given))
                results = self._native.run(given, array_for, True)
        except Error:
            raise
        except BaseException:
            # A signal ends only the wait. The device goes on with the run, which an exit must not cut off.
            start(self._native.wait_idle, Future())
            raise
        return dict(results or ())

    def _named(self, inputs: Inputs) -> Named:
        """The inputs as the native module takes them. A warning points at whoever called the caller."""
        named: Named = []
        for name, value in (inputs or {}).items():
            if isinstance(value, DeviceTensor):
                named.append((name, value._native))
                continue
            lent = lend(value)
            given_type = lent[0]
            wanted_type = self._float_inputs.get(name, given_type)
            if wanted_type != given_type and (warning := _native.overflow_warning(lent, wanted_type)):
                warnings.warn(f'in the input "{name}", {warning}', RuntimeWarning, stacklevel=3)
            named.append((name, lent))
        return named

    def _interruptibly(self, work: Callable[[], T]) -> T:
        return interruptibly(work, cancel_at_exit=self._native.cancel)

    def plan(self, inputs: Inputs = None) -> _native.Plan:
        """What a run on inputs like these will do. It prints as text, and a notebook draws it."""
        return self._interruptibly(partial(self._native.plan, self._named(inputs)))

    def prepare(self, inputs: Inputs = None) -> None:
        """Makes all the plans that the ranges in `params` need. `inputs` settle the dimensions that have no range."""
        self._interruptibly(partial(self._native.prepare, self._named(inputs)))

    @property
    def plans_made(self) -> list[int]:
        """How many plans it has made so far, for each stage of its graph."""
        return self._native.plans_made()

    def bench(self, inputs: Inputs = None, seconds: float = 1.2) -> Timing:
        """Times replays, with the inputs already on the device."""
        work = partial(self._native.bench, self._named(inputs), timedelta(seconds=seconds))
        return Timing(**self._interruptibly(work))

    def check(self, inputs: Inputs = None) -> list[Verdict]:
        """Runs once, judges every step against the reference on the CPU, and finds the cause of NaN or infinity."""
        verdicts = self._interruptibly(partial(self._native.check, self._named(inputs)))
        return [Verdict(**fields) for fields in verdicts]

    def set_weights(self, name: str, path: Path) -> None:
        """Takes the weights `name` from another file. The state and the other weights stay on the device."""
        self._native.set_weights(name, path)

    def read_state(self) -> dict[str, Array]:
        """A copy of each state, by its path."""
        return {path: to_array(self._native.read_state(path)) for path in self._native.state_paths()}

    def write_state(self, state: Mapping[str, object]) -> None:
        """Replaces the states that are named."""
        for path, array in state.items():
            self._native.write_state(path, lend(array))

    def reset_state(self) -> None:
        """Sets every state to zero, and empties those of paired inputs."""
        self._native.reset_state()


def param_text(name: str, value: Number | str | range) -> str:
    if not isinstance(value, range):
        return str(int(value) if isinstance(value, bool) else value)
    if not value:
        raise InvalidError(f"cannot set {name!r}: {value} is empty")
    start, end = sorted((value[0], value[-1]))
    return f"{start}..{end}"


def ports(listed: Sequence[_native.Port]) -> dict[str, Port]:
    return {
        port.name: Port(
            None if port.dtype is None else DTYPES[port.dtype], None if port.shape is None else tuple(port.shape)
        )
        for port in listed
    }
