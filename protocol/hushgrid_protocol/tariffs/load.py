"""Read a tariff from any of the supported kinds of file."""

from collections.abc import Mapping
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from hushgrid_protocol.errors import InputError, explain
from hushgrid_protocol.tariffs.model import MAX_TARIFF_BYTES, Tariff
from hushgrid_protocol.tariffs.toml_file import read_toml
from hushgrid_protocol.tariffs.urdb import read_urdb


def load_tariff(
    path: Path | str,
    zone: ZoneInfo | None,
    *,
    currency: str | None = None,
    price_unit: str | None = None,
    band_prices: Mapping[str, str] | None = None,
) -> Tariff:
    """Read a `.toml` tariff, a `.json` URDB record, or a table of prices or band names.

    `zone` places a table's stamps that have no offset; with None they are refused. The keywords
    supply what a table leaves out: its currency, its unit (such as `p/kWh`), and bands' prices.
    """
    path = Path(path)
    kind = path.suffix.lower()
    try:
        if kind not in (".toml", ".json"):
            document = {
                "name": path.stem,
                "currency": currency,
                "price_unit": price_unit,
                "schedule": path.name,
                "band": [{"name": n, "import_per_kwh": p} for n, p in (band_prices or {}).items()],
            }
            return read_toml({k: v for k, v in document.items() if v}, path, zone)
        if currency or price_unit or band_prices:
            raise InputError("--currency, --price-unit and --band-prices are only for CSV tariffs")
        with path.open("rb") as file:
            data = file.read(MAX_TARIFF_BYTES + 1)
        if len(data) > MAX_TARIFF_BYTES:
            raise InputError(f"it is larger than {MAX_TARIFF_BYTES >> 20} MiB")
        text = data.decode("utf-8-sig")
        return read_urdb(text) if kind == ".json" else read_toml(text, path, zone)
    except ValidationError as error:
        raise explain(error, str(path)) from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a tariff") from None
    except ValueError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
