"""What the checks for time, groups, copies and leaks find in each table, and how long they take.

    python -m benchmarks.splits FOLDER [--tables A,B]

The tables are read as `downslope train` reads them: first as they are scored, which should raise no
alarm, and then with the columns that the benchmarks drop.
"""

import argparse
import time
from pathlib import Path

from benchmarks.datasets import TABLES
from benchmarks.timing import print_table
from downslope.data.tables import ReadOptions, read_table
from downslope.data.targets import Target
from downslope.evaluation.leaks import leaks
from downslope.workflow.batches import Part
from downslope.workflow.splitting import SplitRule


def findings(path, spec, dropped):
    """The alarms, the number of copies, and the seconds taken."""
    task = "regression" if spec.task == "regress" else "classification"
    table = read_table(path, ReadOptions(drop=dropped), target=spec.target, task=task)
    target = Target.learn(table.column(), task)
    part = Part(table.columns.features(), [table.column()], table.columns.row_numbers)
    rows = part.labelled(target)
    X, y = rows.X, rows.y.values
    started = time.perf_counter()
    rule = SplitRule().completed(X, y, bool(target.labels))
    alarms = [f"leak: {' with '.join(names)}" for names in leaks(X, y, len(target.labels))]
    copies = rule.keys(X, y).copies
    seconds = time.perf_counter() - started
    alarms += [
        f"{k}: {name}" for k, name in (("time", rule.time), ("groups", rule.also_unseen)) if name
    ]
    return "; ".join(alarms) or "none", 0 if copies is None else len(y) - len(set(copies)), seconds


def checked(folder, name):
    spec, path = TABLES[name], next(Path(folder).glob(f"*/{name}.[ct]sv*"))
    alarms, copies, seconds = findings(path, spec, spec.dropped)
    whole = findings(path, spec, ())[0] if spec.dropped else ""
    return name, alarms, f"{copies:,}", f"{seconds:.2f}", whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tables", default=",".join(TABLES))
    options = parser.parse_args()
    header = ["Table", "Alarms", "Copies kept together", "Seconds", "Alarms with every column"]
    print_table(header, (checked(options.folder, name) for name in options.tables.split(",")))


if __name__ == "__main__":
    main()
