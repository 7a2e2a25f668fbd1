"""A board of streams: as a table for a terminal, and as lines for a pipe."""

from datetime import datetime

from rich.console import Group
from rich.table import Table
from rich.text import Text

from streamhmm.cli.views.text import printable
from streamhmm.protocol import results
from streamhmm.tools.board import Board, News, Presence, Row, Status

_LINES_AROUND_ROWS = 8
_LONGEST_TEXT = 300
_MOST_TOTALS = 8


def line(news: News) -> str:
    """Tabs separate the fields, and no field holds one."""
    if isinstance(news, Status):
        fields = ["status", news.word]
    elif isinstance(news, Presence):
        fields = ["availability", news.row.decoder, news.row.stream, news.word]
    elif isinstance(news, results.Error):
        fields = ["error", news.time, news.decoder, news.topic, news.reason]
    elif isinstance(result := news.result, results.State):
        place = [result.time, news.row.decoder, news.row.stream]
        fields = ["state", *place, result.state, f"{result.probability:.3f}"]
        fields += ["approximate"] * result.approximate
    else:
        place = [result.time, news.row.decoder, news.row.stream]
        fields = ["anomaly", *place, "began" if result.anomalous else "ended"]
    return "\t".join(map(printable, fields))


def table(board: Board, broker: str, problem: str | None, height: int) -> Group:
    rows = board.latest(max(1, height - _LINES_AROUND_ROWS))
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for name in ("decoder", "stream", "state", "since", "p", "step", "path (provisional)"):
        grid.add_column(name, no_wrap=True, justify="right" if name in ("p", "step") else "left")
    for row in rows:
        grid.add_row(*_cells(row))

    if problem:
        head = _text(f"No connection to {broker}: {problem}", "red")
    else:
        style = "green" if board.status == "online" else "red"
        head = _text(f"The daemon on {broker} is ") + _text(board.status, style)
    totals = [f"{n:,} {d}/{state}" for (d, state), n in board.totals.most_common(_MOST_TOTALS)]
    foot = []
    if len(rows) < len(board.rows):
        foot.append(_text(f"The last {len(rows)} to change, of {len(board.rows):,} streams", "dim"))
    if error := board.last_error:
        last = f"the last on {error.topic}: {error.reason}"
        foot.append(_text(f"Errors: {board.errors:,}; {last}", "yellow"))
    return Group(head, _text(", ".join(totals) or "No stream yet", "dim"), "", grid, "", *foot)


def _cells(row: Row) -> list[Text]:
    if row.is_offline:
        was = _text(f" (was {row.state.state})" if row.state else "", "dim")
        return [_text(row.decoder), _text(row.stream), Text.assemble(("offline", "red"), was)]
    state, estimate = row.state, row.newest()
    shown = _text(state.state if state else estimate.state if estimate else "", "bold")
    probability, step = (state.probability, state.step) if state else (None, None)
    if estimate and not (state and (state.episode, state.step) > (estimate.episode, estimate.step)):
        probability = estimate.probabilities.get(state.state if state else estimate.state)
        step = estimate.step
    path = [*row.decided, *(f"({name})" for name in row.provisional)][-4:]
    return [
        _text(row.decoder),
        _text(row.stream),
        shown + _text(" anomaly", "red") if row.anomalous else shown,
        _text("about " * state.approximate + _local(state.time) if state else ""),
        _text("" if probability is None else f"{probability:.2f}"),
        _text("" if step is None else f"{step:,}"),
        _text(" > ".join(path)),
    ]


def _local(time: str) -> str:
    try:
        moment = datetime.fromisoformat(time).astimezone()
    except (ValueError, OverflowError):
        return time
    return f"{moment:%H:%M:%S}" if moment.date() == datetime.now().date() else f"{moment:%Y-%m-%d}"


def _text(text: str, style: str = "") -> Text:
    return Text.styled(printable(text[:_LONGEST_TEXT]), style, overflow="ellipsis")
