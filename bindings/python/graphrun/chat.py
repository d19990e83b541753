"""Text from a language model."""

from collections.abc import Iterator

from . import _native
from .device import Device, shared
from .session import Number, Path
from .waiting import interruptibly


class Chat:
    """A conversation with a GGUF model, as in `graphrun generate`. Its cache stays on the device between turns."""

    def __init__(
        self,
        path: Path,
        *,
        system: str | None = None,
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: Number = 0.8,
        top_k: int = 40,
        top_p: Number = 0.95,
        seed: int | None = None,
        context: int = 4096,
        float: str = "f16",
        mmap: bool = False,
        device: Device | int | str | None = None,
    ) -> None:
        options = {
            "system": system,
            "raw": raw,
            "max_tokens": max_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "seed": seed,
            "context": context,
            "float": float,
            "mmap": mmap,
        }
        opened = shared(device)
        self._native = interruptibly(lambda: _native.Chat(path, opened._native, options))
        self._turns = 0

    def send(self, prompt: str) -> Iterator[str]:
        """Gives the answer to `prompt` piece by piece. It ends any answer that is under way."""
        self._native.send(prompt)
        self._turns += 1
        return self._answer(self._turns)

    def _answer(self, turn: int) -> Iterator[str]:
        # Only the first piece can take long, since the prompt is read for it.
        text = interruptibly(self._native.next_text) if turn == self._turns else None
        while text is not None:
            yield text
            text = self._native.next_text() if turn == self._turns else None
