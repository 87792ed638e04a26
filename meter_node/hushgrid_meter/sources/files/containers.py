"""Any file as chunks of whole lines of text, within limits."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.tables import unix_lines

CHUNK_BYTES = 4 << 20  # Also the longest line.
MAX_EXPANSION = 200  # Readings shrink 5 to 50 times when compressed, and bombs 1,000 times.
MAX_WORKBOOK_BYTES = 512 << 20
MAX_SHEET_CELLS = 20_000_000
MAX_PARQUET_CELLS_PER_BYTE = 2_000
_ALLOWANCE = 4 << 20


@dataclass(frozen=True)
class Text:
    """A file or one sheet of it. `chunks` starts from the top each time that it is called."""

    where: str
    stem: str
    container: str
    chunks: Callable[[], Iterator[bytes]]


def open_texts(path: Path) -> Iterator[Text]:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a stream; name files, such as {path}/*.csv")
    with path.open("rb") as file:
        magic = file.read(4)
    stem = re.sub(r"(?i)(\.[a-z]{3,7})?(\.gz)?$", "", path.name, count=1) or path.name
    if magic == b"PAR1":
        yield Text(str(path), stem, "Parquet", partial(_parquet_chunks, path))
    elif magic == b"PK\x03\x04":
        for sheet, data in _sheets(path):
            chunks = partial(_line_chunks, data, path)
            yield Text(f"{path}, sheet {sheet}", stem, "xlsx", chunks)
    elif magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or encrypted workbook; save it as xlsx or CSV UTF-8")
    else:
        yield Text(str(path), stem, "CSV", partial(_line_chunks, path, path))


def _check_expansion(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > _ALLOWANCE + MAX_EXPANSION * packed:
        raise InputError(
            f"{path} expands more than {MAX_EXPANSION} times; if it is meter data, unpack it first"
        )


def _line_chunks(source: Path | bytes, path: Path) -> Iterator[bytes]:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as raw:
        packed = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        file = gzip.GzipFile(fileobj=raw) if packed else raw
        rest = b""
        try:
            while data := file.read(CHUNK_BYTES):
                _check_expansion(path, raw.tell(), file.tell())
                cut = _last_break(data, rest)
                if cut:
                    yield unix_lines(b"".join((rest, memoryview(data)[:cut])))
                rest = data[cut:] if cut else rest + data
                if len(rest) > CHUNK_BYTES:
                    raise InputError(f"{path} has a line or an open quote of more than 4 MiB")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None
        if rest:
            yield unix_lines(rest + b"\n")


def _last_break(data: bytes, before: bytes) -> int:
    """Find the end of the last whole row, or of the last tag in XML that is all on one line."""
    if len(data) < CHUNK_BYTES and data.endswith(b"\n"):
        return len(data)
    cut = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
    if not cut:
        return data.rfind(b"><") + 1 if len(data) == CHUNK_BYTES else 0
    if b'"' in data and (before.count(b'"') + data.count(b'"', 0, cut)) % 2:
        return data.rfind(b"\n", 0, max(data.rfind(b'"', 0, cut), 0)) + 1 or cut
    return cut if len(data) == CHUNK_BYTES else 0


def _parquet_chunks(path: Path) -> Iterator[bytes]:
    try:
        table = pl.scan_parquet(path.resolve(), glob=False)
        width, height = len(table.collect_schema()), table.select(pl.len()).collect().item()
        if width * height > _ALLOWANCE + MAX_PARQUET_CELLS_PER_BYTE * path.stat().st_size:
            raise InputError(f"{path} declares more rows than meter data of its size can hold")
        rows = max(1, 1_000_000 // max(width, 1))
        for first in range(0, height, rows):
            text = io.BytesIO()
            table.slice(first, rows).collect().write_csv(text, include_header=not first)
            yield text.getvalue()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is not a flat Parquet table: {cause}") from None


def _sheets(path: Path) -> Iterator[tuple[str, bytes]]:
    import fastexcel

    try:
        _check_workbook(path)
        workbook = fastexcel.read_excel(path)
        for name in workbook.sheet_names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            # A cell with only a clock time comes with the day that spreadsheets count from.
            cells = sheet.to_polars().select(pl.all().str.replace(r"^1899-12-3[01] ", ""))
            if sheet.visible == "visible" and cells.height:
                yield name, cells.write_csv(include_header=False).encode()
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is not a readable xlsx workbook: {cause}") from None


def _check_workbook(path: Path) -> None:
    """A sheet is loaded whole, as the rectangle around its cells, so measure it first."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path} is a zip archive but not an xlsx workbook; unpack it first")
        size = sum(member.file_size for member in archive.infolist())
        _check_expansion(path, path.stat().st_size, size)
        too_large = InputError(f"{path} is too large a workbook; save its sheets as CSV UTF-8")
        if size > MAX_WORKBOOK_BYTES:
            raise too_large
        for member in archive.infolist():
            width = height = 0
            with archive.open(member) as file:
                while data := file.read(CHUNK_BYTES):
                    for letters in set(re.findall(rb""" r=["']([A-Z]{1,9})\d""", data)):
                        column = sum(26**i * (c - 64) for i, c in enumerate(reversed(letters)))
                        width = max(width, column)
                    rows = set(re.findall(rb""" r=["'][A-Z]*(\d{1,12})""", data))
                    height = max([height, *map(int, rows)])
            if width * height > MAX_SHEET_CELLS:
                raise too_large
