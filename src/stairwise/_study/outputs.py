"""The raw outputs of a study's trainings, and predictions.parquet, which holds them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stairwise._files import atomic
from stairwise._ordinal.methods import Layout, Method
from stairwise._study.data import StudyData


@dataclass(frozen=True)
class Outputs:
    """The outputs of one backbone and method in one partition."""

    val: tuple[np.ndarray, ...]  # per member, (its fold's validation rows, width)
    test: np.ndarray  # (members, test rows, width)


Runs = dict[tuple[str, Method], dict[int, Outputs]]
"""By backbone and method, the outputs of each outer fold."""

ALL_INPUTS = "(all inputs)"
"""The backbone under which the joint model of several inputs is listed."""

_NAME = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    [
        ("backbone", _NAME),
        ("method", _NAME),
        ("outer", pa.int32()),
        ("fold", pa.int32()),
        ("repeat", pa.int32()),
        ("split", _NAME),
        ("target", _NAME),
        ("row", pa.int64()),
        ("rank", pa.int32()),
        ("outputs", pa.list_(pa.float32())),
    ]
)
ROW_GROUP = 2**18


def write_outputs(path: Path, runs: Runs, data: StudyData) -> None:
    """Write a line per training, held-out case and target, one row group at a time."""
    with (
        atomic(path) as scratch,
        scratch.open("wb") as file,
        # Without the stored schema, names read back as plain text and not as categories.
        pq.ParquetWriter(file, SCHEMA, compression="zstd", store_schema=False) as writer,
    ):
        buffered: list[pa.RecordBatch] = []
        for batch in _batches(runs, data):
            if sum(map(len, buffered)) >= ROW_GROUP:
                writer.write_table(pa.Table.from_batches(buffered))
                buffered.clear()
            buffered.append(batch)
        writer.write_table(pa.Table.from_batches(buffered, SCHEMA))


def _batches(runs: Runs, data: StudyData) -> Iterator[pa.RecordBatch]:
    partitions = {partition.outer: partition for partition in data.partitions}
    sheet_rows = data.cohort.rows
    for (backbone, method), by_outer in runs.items():
        layout = Layout(method, data.cohort.num_levels)
        for outer, outputs in sorted(by_outer.items()):
            partition = partitions[outer]
            for member, val in enumerate(outputs.val):
                fold, repeat = divmod(member, data.options.training.repeats)
                sides = (
                    ("val", partition.folds[fold].val, val),
                    ("test", partition.test, outputs.test[member]),
                )
                for split, positions, values in sides:
                    parts = zip(data.cohort.scales, layout.split(values), strict=True)
                    for column, (target, part) in enumerate(parts):
                        key = (backbone, method.spec, outer, fold, repeat, split, target)
                        ranks = data.cohort.ranks[positions, column]
                        yield _batch(key, sheet_rows[positions], ranks, part)


def _batch(
    key: tuple[str | int, ...], rows: np.ndarray, ranks: np.ndarray, outputs: np.ndarray
) -> pa.RecordBatch:
    same = np.zeros(len(rows), dtype=np.int32)
    repeated = [
        pa.DictionaryArray.from_arrays(same, [value]) if isinstance(value, str) else same + value
        for value in key
    ]
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * outputs.shape[1]
    lists = pa.ListArray.from_arrays(offsets, outputs.astype(np.float32).ravel())
    return pa.record_batch([*repeated, rows, ranks.astype(np.int32), lists], schema=SCHEMA)
