"""A progress bar on standard error, for jobs that turn out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 1.0


@contextmanager
def progress(label: str, *, prints: bool = False) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done. The bar shows only on a terminal,
    and not if the command meanwhile `prints` its results to one."""
    wanted = sys.stderr.isatty() and not (prints and sys.stdout.isatty())
    due = time.monotonic() + _QUIET_SECONDS
    show: Callable[[float], None] | None = None

    def report(share: float) -> None:
        nonlocal show
        if wanted and time.monotonic() >= due:
            show = show or stack.enter_context(_bar(label))
            show(share)

    with ExitStack() as stack:
        yield report


@contextmanager
def _bar(label: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=1)
        yield lambda share: bar.update(task, completed=share)
