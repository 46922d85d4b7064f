"""Tables, and a loss that looks rows up in them."""

import numpy as np

import gradcheck_ext as gx


class Lookup:
    def __init__(self, ids):
        self.ids = np.asarray(ids)

    def __call__(self, table):
        return np.sin(table[self.ids]).sum()

    def gradient(self, table, wrong_at=None):
        """`wrong_at` is a position in the batch and a column."""
        values = np.cos(np.array(table[self.ids]))
        if wrong_at:
            values[wrong_at] += 1
        return gx.RowSparse(self.ids, values)


def mapped(path, array, mode="r"):
    np.save(path, array)
    return np.load(path, mmap_mode=mode)


def sparse_file(path, shape, ids, values):
    """A .npy file that takes disk space for these rows alone."""
    table = np.lib.format.open_memmap(path, "w+", values.dtype, shape)
    table[ids] = values
    table.flush()
    return gx.load(path)


def indices(report):
    return [finding.index for finding in report.findings]
