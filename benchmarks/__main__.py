"""Run the benchmarks named on the command line, or all, and print one table."""

import os
import sys
from importlib import import_module

from benchmarks.harness import Figure

BENCHMARKS = ["library", "learning", "decode_file", "daemon", "scale", "viewing", "cluster"]

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}


def amount(value, unit):
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def cells(row):
    if isinstance(row, Figure):
        measured = [amount(row.value, row.unit), "", ""]
        target = "" if row.limit is None else f"≤ {amount(row.limit, row.unit)}"
        missed = target and row.value > row.limit
    else:
        ratio, peer = row.peer / row.ours, f"{amount(row.peer, row.unit)}, {row.peer_name}"
        measured = [amount(row.ours, row.unit), peer, f"{ratio:.{2 if ratio < 5 else 1}f}"]
        target = "" if row.target is None else f"{row.target:g}"
        missed = target and ratio < row.target
    return [row.work, *measured, f"{target} **missed**" if missed else target]


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"unknown benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    os.environ.update(ONE_THREAD)
    print("| Work | streamhmm | Peer | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for name in names or BENCHMARKS:
        rows = import_module(f"benchmarks.{name}").run()
        for row in rows:
            print(f"| {' | '.join(cells(row))} |", flush=True)


main(sys.argv[1:])
