"""The demo's machines: as strips for a terminal, as lines for a pipe, and in sum."""

import math
import sys
from collections.abc import Iterator

import click
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from streamhmm.demo.laundry import MINUTES_A_SECOND, Laundry
from streamhmm.demo.machine import THRESHOLD_WATTS, Machine, Verdict
from streamhmm.demo.washers import READINGS_A_MINUTE
from streamhmm.tools.listening import until_stopped

_BARS = "▁▂▃▄▅▆▇█"
_HEATER_WATTS = 2000
_LABEL, _COUNT, _WIDEST = 12, 8, 120
_IDLE, _RUNNING, _FLICKER, _GUESS = ("·", "dim"), ("■", "green"), ("x", "red"), ("□", "yellow")


async def show(laundry: Laundry, seconds: float | None) -> None:
    console = Console()
    if sys.stdout.isatty() and console.is_interactive and console.encoding.startswith("utf"):
        with Live(console=console, auto_refresh=False) as live:

            def draw() -> None:
                live.update(strips(laundry, *console.size), refresh=True)

            async with laundry.open() as link:
                await until_stopped(laundry.wash(link, draw), seconds)
            draw()
    else:
        async with laundry.open() as link:
            click.echo("\n".join(introduction(laundry)))
            await until_stopped(laundry.wash(link, lambda: _print_each_second(laundry)), seconds)
    click.echo("\n" + "\n".join(summary(laundry)))


def introduction(laundry: Laundry) -> list[str]:
    return [
        f"Is the washer running? Three simulated machines, at {MINUTES_A_SECOND} minutes a second",
        f"Live page: {laundry.page}   Broker: {laundry.broker}",
    ]


def strips(laundry: Laundry, width: int, height: int) -> Group:
    """A column is a minute. A low terminal gets fewer machines."""
    columns = max(1, min(width - _LABEL - _COUNT, _WIDEST))
    title, addresses = introduction(laundry)
    lines = [Text(title, "bold"), Text(addresses)]
    for machine in list(laundry.machines.values())[: max(1, (height - 5) // 6)]:
        lines += [Text(), *_machine(machine, columns)]
    key = [(_RUNNING, "running"), (_IDLE, "idle"), (_FLICKER, "flickers"), (_GUESS, "not final")]
    legend = [part for mark, meaning in key for part in (mark, f" {meaning}   ")]
    lines += [Text(), Text.assemble(*legend, ("Ctrl-C stops", "dim"))]
    for text in lines:
        text.truncate(width)
    return Group(*lines)


def _machine(machine: Machine, columns: int) -> Iterator[Text]:
    minutes = range(max(0, machine.minutes - columns), machine.minutes)

    def strip(label: str, marks: list[tuple[str, str]], count: str = "") -> Text:
        gap = " " * (columns - len(marks))
        return Text.assemble(f"  {label}".ljust(_LABEL), *marks, gap, (count.rjust(_COUNT), "bold"))

    def verdict(label: str, of: Verdict, guess: Verdict | None = None) -> Text:
        return strip(label, [_mark(of, guess, minute) for minute in minutes], f"{of.changes:,}")

    now = f"{machine.watts:6.1f} W   P(running) = {machine.probability:.3f}"
    yield Text.assemble(
        (machine.name.ljust(_LABEL), "bold"), now.ljust(columns), ("changes".rjust(_COUNT), "dim")
    )
    yield strip("reading", [(_bar(watts), "cyan") for watts in list(machine.mean_watts)[-columns:]])
    yield verdict("threshold", machine.threshold)
    yield verdict("estimate", machine.estimate)
    yield verdict("path", machine.path, machine.provisional)


def _bar(watts: float) -> str:
    return _BARS[min(round(math.sqrt(watts / _HEATER_WATTS) * (len(_BARS) - 1)), len(_BARS) - 1)]


def _mark(verdict: Verdict, guess: Verdict | None, minute: int) -> tuple[str, str]:
    if guess and guess.during(minute):
        return _GUESS
    answers = verdict.during(minute)
    if len(answers) > 2:
        return _FLICKER
    return _RUNNING if any(answers) else _IDLE


def _print_each_second(laundry: Laundry) -> None:
    if any(machine.minutes % MINUTES_A_SECOND != 1 for machine in laundry.machines.values()):
        return
    for machine in laundry.machines.values():
        click.echo(
            f"minute {machine.minutes:3}  {machine.name:7}  reading {machine.watts:6.1f} W  "
            f"estimate {_word(machine.estimate)} P(running) {machine.probability:.3f}  "
            f"path {_word(machine.path)}  "
            f"changes: threshold {machine.threshold.changes}, path {machine.path.changes}"
        )


def _word(verdict: Verdict) -> str:
    return {True: "running", False: "idle", None: "-"}[verdict.running].ljust(7)


def summary(laundry: Laundry) -> Iterator[str]:
    machines = laundry.machines.values()
    readings = sum(machine.minutes for machine in machines) * READINGS_A_MINUTE
    yield f"State changes in {readings:,} readings:"
    for label, verdicts in {
        "what really happened": [machine.truth for machine in machines],
        f"a {THRESHOLD_WATTS} W threshold": [machine.threshold for machine in machines],
        "streamhmm's live estimate": [machine.estimate for machine in machines],
        "streamhmm's decoded path": [machine.path for machine in machines],
    }.items():
        yield f"  {label:26}{sum(verdict.changes for verdict in verdicts):7,}"
    yield "For your own sensors, start with `streamhmm record` and `streamhmm init`."
