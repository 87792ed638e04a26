"""What a table does not say about itself: told by the user, or known for its publisher."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from hushgrid_protocol.spellings import DateOrder, name_key


@dataclass(frozen=True)
class Layout:
    """Whatever is left empty is worked out from the file. Columns go by name or number."""

    unit: str | None = None
    values: Literal["interval", "cumulative"] | None = None
    stamps: Literal["start", "end"] | None = None
    date_order: DateOrder | None = None
    decimal: Literal["point", "comma"] | None = None
    duplicates: Literal["first", "last"] | None = None
    stamp_zone: str | None = None
    step_s: int | None = None
    meter_column: str | None = None
    time_columns: tuple[str, ...] = ()
    direction_column: str | None = None
    import_columns: tuple[str, ...] = ()  # Or row labels.
    export_columns: tuple[str, ...] = ()
    wide: bool = False

    name: str = ""
    usual_unit: str | None = None  # Applies unless the file or its name states another.
    standard_time: bool = False  # The stamps ignore summer time.
    first_stamp_s: int | None = None  # For rows without stamps, `step_s` apart.
    outage_column: str | None = None  # Zero there means that nothing was measured.
    one_label: bool = False  # The labels are free text, so several cannot be told apart.
    caveat: str = ""


_LONDON = Layout(name="Low Carbon London", stamps="end", stamp_zone="UTC")
_SGSC = Layout(name="Smart Grid Smart City", standard_time=True)
_PECAN = Layout(name="Pecan Street", usual_unit="kW")

# Each layout is recognised by these column names.
KNOWN: dict[tuple[str, ...], Layout] = {
    ("LCLid", "tstp"): _LONDON,
    ("LCLid", "DateTime"): _LONDON,
    ("Customer", "Consumption Category"): Layout(
        name="Ausgrid",
        direction_column="Consumption Category",
        import_columns=("GC", "CL"),
        export_columns=("GG",),
        usual_unit="kWh",
    ),
    ("GC", "CL", "GG"): Layout(name="Ausgrid", import_columns=("GC", "CL"), export_columns=("GG",)),
    ("GC", "GG"): Layout(name="Ausgrid", import_columns=("GC",), export_columns=("GG",)),
    ("general_supply_kwh", "controlled_load_kwh", "gross_generation_kwh", "net_generation_kwh"): (
        replace(
            _SGSC,
            import_columns=("general_supply_kwh", "controlled_load_kwh"),
            export_columns=("gross_generation_kwh", "net_generation_kwh"),
        )
    ),
    ("customer_id", "reading_datetime", "general_supply_kwh"): _SGSC,
    **{
        ("dataid", stamp, load): replace(_PECAN, import_columns=(load,))
        for load in ("grid", "use")
        for stamp in ("localminute", "local_15min")
    },
    ("ProfileReadValue", "RegisterReadValue"): Layout(
        name="AGL", import_columns=("ProfileReadValue",), values="interval", usual_unit="kWh"
    ),
    ("a_total_act_energy", "b_total_act_energy", "c_total_act_energy"): Layout(
        name="Shelly Pro 3EM",
        import_columns=tuple(f"{phase}_total_act_energy" for phase in "abc"),
        export_columns=tuple(f"{phase}_total_act_ret_energy" for phase in "abc"),
        usual_unit="Wh",
    ),
    ("NMI", "CON/GEN", "ESTIMATED?"): Layout(name="Victorian distributor", usual_unit="kWh"),
    ("Hour Start", "Electricity 1 (Dutch Users: Low Tariff)"): Layout(
        name="DSMR-reader", usual_unit="kWh"
    ),
    ("Horodate", "Valeur"): Layout(name="Enedis load curve", stamps="end"),
    ("halfhour ending at", "usage"): Layout(name="PowerShaper", usual_unit="kWh"),
    ("entity_id", "state", "last_changed"): Layout(
        name="Home Assistant history",
        direction_column="entity_id",
        values="cumulative",
        usual_unit="kWh",
        one_label=True,
        caveat="the file names no unit or direction; --unit and --export-column set them",
    ),
    ("Global_active_power", "Global_intensity"): Layout(
        name="UCI household", import_columns=("Global_active_power",), usual_unit="kW"
    ),
    ("Time", "Aggregate"): Layout(
        name="appliance study", usual_unit="W", outage_column="Aggregate"
    ),
    ("", "main"): Layout(
        name="REDD",
        import_columns=("main",),
        usual_unit="W",
        step_s=3,
        first_stamp_s=1_303_084_800,
        caveat="the rows have no stamps: their start is nominal, and --row-step sets their step",
    ),
}


def known_layout(header: list[str]) -> Layout:
    keys = set(map(name_key, header))
    matches = (layout for names, layout in KNOWN.items() if keys >= set(map(name_key, names)))
    return next(matches, Layout())


def combined(given: Layout, known: Layout) -> Layout:
    """Let the user's word override the publisher's."""
    told = {field.name: value for field in fields(given) if (value := getattr(given, field.name))}
    if given.import_columns or given.export_columns:
        known = replace(known, import_columns=(), export_columns=())
    return replace(known, standard_time=known.standard_time and not given.stamp_zone, **told)
