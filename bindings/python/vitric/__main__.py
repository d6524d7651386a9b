"""The `vitric` command."""

import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from . import _native
from ._errors import Error, UnsupportedError
from ._hub import export


def _export(source: Path, output: Path, weights: Any, activations: Any, context: int | None) -> tuple[str, bool] | None:
    """Gives the message of a failure, and whether that is of something unsupported."""
    warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
    try:
        print(export(source.as_posix(), output, weights=weights, activations=activations, context=context))
    except (Error, ImportError, OSError, ValueError) as error:
        return str(error), isinstance(error, UnsupportedError | ImportError)
    return None


def main() -> None:
    # Python's own handler would hold Ctrl-C back until the command has finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["vitric", *sys.argv[1:]], _export))


if __name__ == "__main__":
    main()
