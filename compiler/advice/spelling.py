"""Quantizers and floors, as the user would give them."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass

from stagewise.compiler.annotate.overrides import show_key
from stagewise.compiler.annotate.quantizer import Quantizer


def as_code(quantizer: Quantizer) -> str:
    """A statement, with a line for each override."""
    lines = "".join(f"    {show_key(x)}: {name!r},\n" for x, name in quantizer.overrides.items())
    overrides = f", overrides={{\n{lines}}}" if lines else ""
    return f"quantizer = sw.Quantizer({quantizer.scheme!r}{overrides})"


def as_flags(quantizer: Quantizer) -> str:
    overrides = (f"--override={path}={scheme}" for path, scheme in quantizer.overrides.items())
    return shlex.join([f"--scheme={quantizer.scheme}", *overrides])


@dataclass(frozen=True)
class Spelling:
    #: Within a sentence, and by itself to paste.
    argument: Callable[[Quantizer], str]
    pasted: Callable[[Quantizer], str]
    #: With a place for the number.
    floor: str
    say: Callable[[str], None]


PYTHON = Spelling(lambda x: f"quantizer=sw.{x!r}", as_code, "min_sqnr={:g}", lambda x: print(x))
#: A command's own output may be JSON.
FLAGS = Spelling(as_flags, as_flags, "--min-sqnr {:g}", lambda x: print(x, file=sys.stderr))
