"""Work done once for each distinct text of a column, however often it repeats."""

from collections.abc import Callable

import numpy as np
import polars as pl

from hushgrid_meter.sources.files.spool import Array

JOINT = "\x1f"


def joined(frame: pl.DataFrame, indices: list[int]) -> pl.Series:
    """Return some columns as one text for each row."""
    names = [str(index) for index in indices]
    if len(names) == 1:
        return frame[names[0]].fill_null("")
    if not names:
        return pl.repeat("", frame.height, eager=True)
    return frame.select(pl.concat_str(pl.col(names).fill_null(""), separator=JOINT)).to_series()


class Lookup:
    """Remembers `work`, which maps texts, in order of appearance, to one column of `table` each.

    Past `limit` distinct texts it stops remembering, since they hardly repeat.
    """

    def __init__(self, work: Callable[[pl.Series], Array], limit: int = 1 << 18) -> None:
        self._work, self._limit = work, limit
        self.table: Array = np.empty((0, 0), np.int64)
        self._coded = pl.Series([], dtype=pl.Categorical(pl.Categories.random()))

    def codes(self, texts: pl.Series) -> Array:
        """Return each text's column of `table`."""
        if len(texts) > 256 and texts.head(256).rle_id()[-1] < 64:
            runs = texts.rle().struct
            return np.repeat(self._codes(runs.field("value")), runs.field("len").to_numpy())
        return self._codes(texts)

    def _codes(self, texts: pl.Series) -> Array:
        known = self.table.shape[1]
        if known > self._limit or not self._limit:
            self.table, self._limit = self._work(texts), 0
            return np.arange(len(texts))
        self._coded = texts.cast(self._coded.dtype)  # The codes last while a series uses them.
        codes: Array = self._coded.to_physical().to_numpy().astype(np.intp)
        if codes.size and (size := codes.max() + 1) > known:
            firsts = np.full(size, -1)
            firsts[codes[::-1]] = np.arange(codes.size)[::-1]
            firsts = np.sort(firsts[known:][firsts[known:] >= 0])
            results = self._work(texts.gather(firsts))
            table = np.zeros((len(results), size), results.dtype)
            if known:
                table[:, :known] = self.table
            table[:, codes[firsts]] = results
            self.table = table
        return codes

    def __call__(self, texts: pl.Series) -> Array:
        codes = self.codes(texts)
        return self.table.take(codes, axis=1)


def each(work: Callable[[str], object]) -> Callable[[pl.Series], Array]:
    return lambda texts: np.array([*map(work, texts.to_list())], np.int64).reshape(len(texts), -1).T
