"""A large embedding table under a softmax classifier, with the faults that such code really has."""

from dataclasses import dataclass

import numpy as np

FAULTS = ("one-entry", "repeats-not-summed", "row-forgotten", "stray-row")


@dataclass
class Lookup:
    table: np.ndarray
    ids: np.ndarray
    head: np.ndarray
    labels: np.ndarray

    @classmethod
    def make(cls, rows: int, cols: int, dtype: str, seed: int = 0, batch: int = 512) -> "Lookup":
        rng = np.random.default_rng(seed)
        table = rng.standard_normal((rows, cols), dtype=dtype)
        ids = rng.choice(rows, batch, replace=False)
        ids[-1] = ids[0]  # exactly one id is repeated
        head = (rng.standard_normal((cols, 8)) / np.sqrt(cols)).astype(dtype)
        return cls(table, ids, head, rng.integers(0, 8, batch))

    def _forward(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden = np.tanh(table[self.ids])
        logits = hidden @ self.head
        return hidden, logits - np.log(np.exp(logits).sum(1, keepdims=True))

    def losses(self, table: np.ndarray) -> np.ndarray:
        """One loss per example."""
        return -self._forward(table)[1][np.arange(len(self.ids)), self.labels]

    def loss(self, table: np.ndarray) -> np.floating:
        return self.losses(table).mean()

    def row_gradients(self) -> np.ndarray:
        """The gradient of `loss` for each looked-up row, repeats not yet summed."""
        hidden, log_p = self._forward(self.table)
        delta = np.exp(log_p)
        delta[np.arange(len(self.ids)), self.labels] -= 1
        return (delta @ self.head.T) * (1 - hidden**2) / len(self.ids)

    def gradient(
        self, fault: str | None = None, size: float = 0.01
    ) -> tuple[np.ndarray, int | None]:
        """A dense gradient of `loss`, and the row at fault. `size` scales the one-entry fault."""
        rows = self.row_gradients()
        g = np.zeros(self.table.shape, self.table.dtype)
        np.add.at(g, self.ids, rows)
        row = int(self.ids[len(self.ids) // 3])
        if fault is None:
            return g, None
        if fault == "one-entry":
            g[row, g.shape[1] // 3] += size * np.sqrt(np.mean(rows**2))
        elif fault == "repeats-not-summed":
            row = int(self.ids[0])
            g[row] = rows[-1]
        elif fault == "row-forgotten":
            g[row] = 0
        elif fault == "stray-row":
            row = int(np.setdiff1d(np.arange(len(g) // 2, len(g)), self.ids)[0])
            g[row] = rows[1]
        else:
            raise ValueError(f"unknown fault {fault!r}; expected one of {FAULTS}")
        return g, row
