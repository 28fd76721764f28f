"""The `stagewise` command. Nothing heavy is imported until a command runs."""

import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from stagewise.tools.cli.arguments import parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        return _run(options)
    except ImportError as error:
        print(f"stagewise: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Or Python would complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(options: Any) -> int:
    from stagewise.backends.support import user_code
    from stagewise.backends.support.errors import CompileWarning, StagewiseError
    from stagewise.tools.cli import commands

    def show(message: Any, *_: Any) -> None:
        print(f"stagewise: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("default", CompileWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            for name in options.imports:
                user_code.import_named(name)
            # Only the result goes to standard output, whatever a model's own code prints.
            with contextlib.redirect_stdout(sys.stderr):
                result = commands.COMMANDS[options.command](options)
        except StagewiseError as error:
            print(f"stagewise: error: {error}", file=sys.stderr)
            return 1
    print(result.json if options.json else result.text, flush=True)
    return result.status
