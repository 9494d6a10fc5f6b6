"""A sparse matrix times a vector, then times the product, and so on, as in an iterative solver.

The programs read sliced ELLPACK. Rows are sorted by length within windows and cut into slices. A slice is padded to
its longest row and stored column by column, so that rows side by side read memory side by side. The reference reads
the compressed rows that this was made from.
"""

import numpy as np

from wattsmith.kernels.base import Array
from wattsmith.suite.base import Arrays, Launcher, Work, double_buffered, ints

SUMMARY = "products of a vector and a sparse matrix with uneven rows"
SIZES = {
    "small": {"rows": 9001, "products": 3},
    "light": {"rows": 1_000_000, "products": 10},
    "normal": {"rows": 4_000_000, "products": 8},
}
SLICE, WINDOW = 32, 4096  # `openmp.c` has the first as well
MACROS = {"SLICE": SLICE}
TOLERANCE = 2e-5


def _sliced(starts: Array, columns: Array, values: Array) -> Arrays:
    lengths, rows = np.diff(starts), np.arange(len(starts) - 1)
    order = np.lexsort((-lengths, rows // WINDOW))
    slices, slots = np.concatenate([[0], SLICE * lengths[order[::SLICE]].cumsum()]), np.empty_like(rows)
    slots[order] = rows
    places = np.repeat(slices[slots // SLICE] + slots % SLICE - SLICE * starts[:-1].astype(np.int64), lengths)
    places += np.arange(0, SLICE * len(values), SLICE)
    sliced = {"columns": np.zeros(slices[-1], np.int32), "values": np.zeros(slices[-1], np.float32)}
    sliced["columns"][places], sliced["values"][places] = columns, values
    return {**sliced, "slices": slices.astype(np.int32), "order": order.astype(np.int32)}


def inputs(rng: np.random.Generator, rows: int, products: int) -> Arrays:
    """A row has about twenty entries, but some have none and some hundreds. They thin out away from the diagonal."""
    lengths = np.minimum(rng.lognormal(2.8, 0.7, rows), 500).astype(np.int32)
    lengths[rng.integers(rows, size=rows // 500)] = 0
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    even = 2 * rng.random(starts[-1], np.float32) - 1
    columns = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    columns += (even * np.abs(even) * 10_000).astype(np.int32)
    columns %= rows
    # Of both signs and with rows of about unit length, so that the vector neither fades nor grows.
    values = 2 * rng.random(starts[-1], np.float32) - 1
    values *= np.repeat(np.sqrt(3 / np.maximum(lengths, 8), dtype=np.float32), lengths)
    return {
        **_sliced(starts, columns, values),
        "csr_starts": starts,
        "csr_columns": columns,
        "csr_values": values,
        "vector": rng.standard_normal(rows, np.float32),
        **ints(rows=rows, products=products),
    }


def room(given: Arrays) -> Arrays:
    return {"result": np.empty_like(given["vector"]), "spare": np.empty_like(given["vector"])}


def reference(given: Arrays) -> Arrays:
    from scipy.sparse import csr_matrix

    vector = given["vector"]
    matrix = csr_matrix((given["csr_values"], given["csr_columns"], given["csr_starts"]), (len(vector), len(vector)))
    for _ in range(given["products"]):
        vector = matrix @ vector
    return {"result": vector}


def work(given: Arrays) -> Work:
    """Without the padding."""
    entries, rows, products = len(given["csr_values"]), int(given["rows"]), int(given["products"])
    return Work(2 * entries * products, (8 * entries + 12 * rows) * products)


def launch(launch: Launcher, given: Arrays) -> None:
    for after, before in double_buffered("vector", int(given["products"])):
        launch("multiply", (int(given["rows"]),), (128,), after, before, "values", "columns", "slices", "order", "rows")
