"""Invented files in layouts that no declared layout matches. Each reads exactly or is refused."""
# ruff: noqa: E501

import re
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from hushgrid_protocol.errors import InputError

ZONE = ZoneInfo("Europe/Berlin")
FIRST_DAYS = {"winter": (2024, 1, 20), "spring": (2024, 3, 30), "autumn": (2024, 10, 26)}


@dataclass
class Slot:
    """`i` and `x` are import and export in kWh, and `ri` and `rx` the registers at its start."""

    s: datetime
    e: datetime
    n: int
    i: float
    x: float
    ri: float
    rx: float


def slots_of(season, step_s=1800):
    first = datetime(*FIRST_DAYS[season], tzinfo=ZONE)
    slots, registers = [], np.array([12_345_678, 2_000_000])
    generator, now_s = np.random.default_rng(1), int(first.timestamp())
    while ((start := datetime.fromtimestamp(now_s, ZONE)).date() - first.date()).days < 3:
        wh = generator.integers([1, 1], [1900, 700])
        number = slots[-1].n + 1 if slots and slots[-1].s.date() == start.date() else 1
        end = datetime.fromtimestamp(now_s := now_s + step_s, ZONE)
        slots.append(Slot(start, end, number, *(wh / 1000), *(registers / 1000)))
        registers += wh
    return slots


def render(header, row, slots):
    lines = []
    for slot in slots:
        inclusive = datetime.fromtimestamp(slot.e.timestamp() - 1, ZONE)
        wall = slot.s.replace(tzinfo=None)
        extra = {
            "u": slot.s.astimezone(ZoneInfo("UTC")), "t": int(slot.s.timestamp()), "last": inclusive,
            "wh": round(slot.i * 1000), "w": round(slot.i * 2000), "kw": slot.i * 2,
            "a": round(slot.i - 0.001, 3), "b": 0.001, "net": round(slot.i - slot.x, 3),
            "serial": (wall - wall.min.replace(1899, 12, 30)).total_seconds() / 86400,
            "k": len(lines), "tokyo": slot.s.astimezone(ZoneInfo("Asia/Tokyo")), "xwh": round(slot.x * 1000),
        }  # fmt: skip
        lines.append(row.format(**vars(slot), **extra))
    body = "\n".join(lines)
    if ";" in row:
        body = re.sub(r"(?<![\d.])(\d+)\.(\d+)(?![\d.])", r"\1,\2", body)
    return f"{header}\n{body}\n"


ISO = "{s:%Y-%m-%d %H:%M}"
IMPORT_ONLY = {
    "utc in the name": ("timestamp (UTC),energyConsumption (kWh)", "{u:%Y-%m-%d %H:%M},{i}"),
    "unix time": ("epochTimestamp,dateTime,kWh", "{t},{s:%Y-%m-%dT%H:%M:%S},{i}"),
    "unix milliseconds": ("device,ts,energy_wh", "a,{t}000,{wh}"),
    "local and utc": ("local_time,utc_time,kwh", ISO + ",{u:%Y-%m-%d %H:%M},{i}"),
    "zone column": ("Time,TZ,Usage kWh", ISO + ",{s:%Z},{i}"),
    "mean power": ("Zeitstempel;Leistung [kW]", "{s:%d.%m.%Y %H:%M};{kw}"),
    "energy and power": ("Time,Power (W),Energy (Wh),Voltage (V)", ISO + ",{w},{wh},230.1"),
    "from and to": ("Datum;Zeit von;Zeit bis;Verbrauch [kWh]", "{s:%d.%m.%Y;%H:%M};{e:%H:%M};{i}"),
    "end only": ("Interval End,Consumption (kWh)", "{e:%d/%m/%Y %H:%M},{i}"),
    "unmarked ends": ("Datum;Uhrzeit;kWh", "{e:%d.%m.%Y;%H:%M};{i}"),
    "midnight as 00:00": ("Datum;Uhrzeit;kWh", "{s:%d.%m.%Y};{e:%H:%M};{i}"),
    "inclusive end": ("StartDate,EndDate,kWh", "{s:%d/%m/%Y %I:%M:%S %p},{last:%d/%m/%Y %I:%M:%S %p},{i}"),
    "range": ("Date,Period,Energy (kWh)", "{s:%Y-%m-%d,%H:%M}-{e:%H:%M},{i}"),
    "full range": ("MTU,Load [kWh]", "{s:%d.%m.%Y %H:%M} - {e:%d.%m.%Y %H:%M},{i}"),
    "settlement period": ("MPAN,Settlement Date,Settlement Period,kWh", "1200023305967,{s:%d/%m/%Y},{n},{i}"),
    "month names": ("Date,Time,Usage (kWh),Cost ($)", '"{s:%a, %b %d, %Y}",{s:%I:%M %p},{i},0.31'),
    "compact": ("meter,datetime,kwh", "7,{s:%Y%m%d%H%M},{i}"),
    "spreadsheet days": ("Time,kWh", "{serial:.8f},{i}"),
    "duration": (
        "Meter Number,Date,Start Time,Duration,Consumption (kWh),Temperature",
        "05512345,{s:%m/%d/%Y,%I:%M %p},30,{i},51.5",
    ),
    "unit column": ("TYPE,DATE,START TIME,USAGE,UNITS,COST", "Electric usage,{s:%Y-%m-%d,%H:%M},{i},kWh,$0.10"),
    "units row": ("Time,Import,Gas\n,Wh,m3", ISO + ",{wh},0.5"),
    "tariff columns": ("start,Peak kWh,Off-peak kWh", ISO + ",{a},{b}"),
    "phases and total": ("time,L1 (kWh),L2 (kWh),Total (kWh)", ISO + ",{a},{b},{i}"),
    "register beside use": ("time,Meter reading (kWh),Usage (kWh)", ISO + ",{ri},{i}"),
    "row numbers": (",id,timestamp,kwh", "{k},{k}," + ISO + ",{i}"),
    "gas rows": ("time,fuel,value,unit", ISO + ",electricity,{i},kWh\n" + ISO + ",gas,3.5,kWh"),
    "bookkeeping": ("site|read_at|kwh|created_at", "a|" + ISO + "|{i}|2025-01-01 03:00"),
    "long title": ("Kunde;Muster\nVon;20.01.2024\nBis;23.01.2024\nEinheit;kWh\n\nZeit;Wert", "{s:%d.%m.%Y %H:%M};{i}"),
    "prices": ("Start,Consumption (kWh),Unit rate (p/kWh),Estimated Cost Inc. Tax (p)", ISO + ",{i},24.5,3.1"),
    "status": ("Mittauspisteen tunnus;Alkuaika;Kulutus kWh;Laatu", "643007572000012345;{u:%Y-%m-%dT%H:%M:%SZ};{i};OK"),
    "two-digit year first": ("time,Import (K Wh)", "{s:%y/%m/%d %H:%M},{i}"),
    "header on two lines": ('Time,"Usage\n(kWh)"', ISO + ",{i}"),
    "a rate's name": ("time,type,kwh", ISO + ",Flat rate,{i}"),
    "utc beside an offset": ("utc_timestamp,cet_cest_timestamp,kwh", "{u:%Y-%m-%dT%H:%M:%SZ},{s:%Y-%m-%dT%H:%M:%S%z},{i}"),
    "zone in the name": ("Time Bucket (Asia/Tokyo),kWh", "{tokyo:%m/%d/%Y %H:%M:%S},{i}"),
    "lettered phases": ("time,Phase A (kWh),Phase B (kWh)", ISO + ",{a},{b}"),
    "danish": ("Målepunkts ID;Fra dato;Mængde;Måleenhed", "571313100000000001;{s:%d-%m-%Y %H:%M:%S};{i};KWH"),
    "product code": ("Tuotteen tyyppi;Yksikkötyyppi;Alkuaika;Määrä", "8716867000030;kWh;{u:%Y-%m-%dT%H:%M:%SZ};{i}"),
    "circuits and grid": ("dataid,local_15min,air1,grid,solar,leg1v", "661,{s:%Y-%m-%d %H:%M:%S%z},0.2,{kw},0.1,123.1"),
    "profile and register": ("NMI,StartDate,ProfileReadValue,RegisterReadValue", "61," + ISO + ",{i},0"),
    "unknown numbers": ("ICP,Reading start,kWh,Sequence,Multiplier", "0000123TRA1B," + ISO + ",{i},{n},1"),
}  # fmt: skip
BOTH_WAYS = {
    "two columns": ("Time,From grid (kWh),To grid (kWh)", ISO + ",{i},{x}"),
    "negative export": ("Time,Imported kWh,Exported kWh", ISO + ",{i},-{x}"),
    "with net": ("Date,Delivered kWh,Received kWh,Net kWh", ISO + ",{i},{x},{net}"),
    "inverter": ("Time,Production (kWh),Consumption (kWh),Import (kWh),Export (kWh)", ISO + ",2.5,3.5,{i},{x}"),
    "german": ("Von;Bezug (kWh);Einspeisung (kWh);Blindenergie (kvarh)", "{s:%d.%m.%Y %H:%M};{i};{x};0.2"),
    "obis profile": ("Zeit;1-1:1.29.0 (kWh);1-1:2.29.0 (kWh)", "{s:%d.%m.%Y %H:%M};{i};{x}"),
    "grid": ("time,Grid consumption kWh,Grid feed-in kWh,Battery charge kWh", ISO + ",{i},{x},0.4"),
    "three phases": (
        "timestamp," + ",".join(f"{p}_total_act_energy,{p}_total_act_ret_energy,{p}_max_voltage" for p in "abc"),
        "{t},{wh},0,231,0,{xwh},230,0,0,229",
    ),
    "trial": (
        "READING_DATETIME,GENERAL_SUPPLY_KWH,CONTROLLED_LOAD_KWH,GROSS_GENERATION_KWH,NET_GENERATION_KWH",
        "{u:%Y-%m-%dT%H:%M:%SZ},{a},{b},0,{x}",
    ),
    "meters as labels": ("time,meter,kwh", ISO + ",Import,{i}\n" + ISO + ",Export,{x}"),
    "a plus": ("Time,A+ [kWh],A- [kWh],R+ [kvarh]", ISO + ",{i},{x},0.1"),
    "labels": (
        "ESIID,USAGE_DATE,REVISION_DATE,USAGE_START_TIME,USAGE_KWH,ESTIMATED_ACTUAL,CONSUMPTION_SURPLUSGENERATION",
        "'1044372,{s:%m/%d/%Y},01/01/2025 07:44:46,{s:%H:%M},{i},A,Consumption\n"
        "'1044372,{s:%m/%d/%Y},01/01/2025 07:44:46,{s:%H:%M},{x},A,Surplus Generation",
    ),
    "dutch labels": (
        "Van (datum);Van (tijdstip);Tot (datum);Tot (tijdstip);EAN-code;Register;Volume;Eenheid",
        "{s:%d-%m-%Y;%H:%M:%S};{e:%d-%m-%Y;%H:%M:%S};5414;Afname Dag;{i};kWh\n"
        "{s:%d-%m-%Y;%H:%M:%S};{e:%d-%m-%Y;%H:%M:%S};5414;Injectie Dag;{x};kWh",
    ),
    "stream codes": ("NMI,Suffix,IntervalStart,Value,UOM", "\n".join(f"61,{c},{ISO},{v}" for c, v in (("E1", "{i},KWH"), ("B1", "{x},KWH"), ("Q1", "0.3,KVARH")))),
    "retailer": (
        "AccountNumber,NMI,RegisterCode,RateTypeDescription,StartDate,ProfileReadValue (kWh)",
        "1,61,123#E1,Generalusage,{s:%d/%m/%Y %I:%M:%S %p},{i}\n1,61,123#B1,Solar,{s:%d/%m/%Y %I:%M:%S %p},{x}",
    ),
}  # fmt: skip
REGISTERS = {
    "named": ("Zeit;Zählerstand Bezug (kWh);Zählerstand Einspeisung (kWh)", "{s:%d.%m.%Y %H:%M};{ri};{rx}"),
    "obis": ("time,1.8.0 [kWh],2.8.0 [kWh]", ISO + ",{ri},{rx}"),
    "unnamed": ("time,Import T1 kWh,Import T2 kWh,Export T1 kWh,L1 max W", ISO + ",{ri},77.5,{rx},900"),
}  # fmt: skip


def assert_reads_as(block, slots, *, export):
    assert block.start_s == slots[0].s.timestamp()
    assert block.present.all()
    assert block.import_wh.tolist() == [[round(slot.i * 1000) for slot in slots]]
    assert block.export_wh.tolist() == [[round(slot.x * 1000) * export for slot in slots]]


@pytest.mark.parametrize("season", FIRST_DAYS)
@pytest.mark.parametrize("name", [*IMPORT_ONLY, *BOTH_WAYS])
def test_layout_is_read_exactly_across_clock_changes(read, whole, name, season):
    slots = slots_of(season)
    homes = read(render(*(IMPORT_ONLY | BOTH_WAYS)[name], slots), ZONE.key)
    assert_reads_as(whole(homes), slots, export=name in BOTH_WAYS)


@pytest.mark.parametrize("name", ["mean power", "from and to", "end only", "dutch labels"])
def test_newest_first_reads_the_same(read, whole, name):
    slots = slots_of("autumn")
    homes = read(render(*(IMPORT_ONLY | BOTH_WAYS)[name], slots[::-1]), ZONE.key)
    assert_reads_as(whole(homes), slots, export=name in BOTH_WAYS)


@pytest.mark.parametrize("name", REGISTERS)
def test_registers_are_differenced(read, whole, name):
    slots = slots_of("autumn")
    homes = read(render(*REGISTERS[name], slots), ZONE.key)
    assert_reads_as(whole(homes), slots[:-1], export=True)


@pytest.mark.parametrize("season", FIRST_DAYS)
def test_numbered_hours_count_from_local_midnight(read, whole, season):
    slots = slots_of(season, 3600)
    layout = "CUPS;Fecha;Hora;Consumo_kWh;Metodo_obtencion", "ES0021X;{s:%d/%m/%Y};{n};{i};R"
    assert_reads_as(whole(read(render(*layout, slots), ZONE.key)), slots, export=False)


@pytest.mark.parametrize(
    "name", ["{s:%H:%M}", "{e:%H:%M}", "{s:%I:%M %p}", "HH{n}", "{n}", "kWh_{n}"]
)
def test_a_row_for_each_day(read, whole, name):
    slots = slots_of("winter")
    days = [list(day) for _, day in groupby(slots, lambda slot: slot.s.date())]
    lines = ["MPAN,Date," + ",".join(name.format(**vars(slot)) for slot in days[0]) + ",Total"]
    lines += [f"12,{d[0].s:%d/%m/%Y}," + ",".join(str(s.i) for s in d) + ",40.5" for d in days]
    assert_reads_as(whole(read("\n".join(lines), ZONE.key, unit="kWh")), slots, export=False)


@pytest.mark.parametrize(
    ("names", "meters"),
    [
        ("home_1_kwh,home_2_kwh", ["home_1", "home_2"]),
        ("A (kWh),B (kWh)", ["A", "B"]),
        ("MT_001 kWh,MT_002 kWh", ["MT_001", "MT_002"]),
        ("1200023305967 kWh,1200023305968 kWh", ["1200023305967", "1200023305968"]),
    ],
)
def test_a_column_for_each_home(read, whole, names, meters):
    slots = slots_of("autumn")
    homes = read(render(f"time,{names}", ISO + ",{i},{x}", slots), ZONE.key)
    assert homes.meters == meters
    assert whole(homes).import_wh.tolist() == [
        [round(getattr(s, v) * 1000) for s in slots] for v in "ix"
    ]


@pytest.mark.parametrize("name", ["solar", "main"])
def test_a_home_may_be_named_like_a_direction(read, whole, name):
    slots = slots_of("winter")
    homes = read(render("meter,interval_start,import_kwh", f"{name},{ISO},{{i}}", slots), ZONE.key)
    assert homes.meters == [name]
    assert_reads_as(whole(homes), slots, export=False)


def test_homes_named_by_letter_are_not_amps_volts_or_watts(read, whole):
    slots = slots_of("winter")
    homes = read(
        render(",time,A,B,P,V,W", "{k}," + ISO + ",{i}" * 5, slots), "UTC", name="x_kwh.csv"
    )
    assert homes.meters == list("ABPVW")
    assert whole(homes).import_wh.tolist() == [[round(slot.i * 1000) for slot in slots]] * 5


@pytest.mark.parametrize("season", FIRST_DAYS)
def test_an_hour_ending_follows_the_clock(read, whole, season):
    slots = slots_of(season, 3600)
    rows = [f"{slot.s:%Y-%m-%d},{slot.s.hour + 1},{slot.i}" for slot in slots]
    homes = read("\n".join(["Date,Hour Ending,kWh", *rows]), ZONE.key)
    assert_reads_as(whole(homes), slots, export=False)


UNCLEAR = {
    "no unit": ("time,value", ISO + ",{i}", "--unit", {"unit": "kWh"}),
    "no header": ("", ISO + ",{i}", "--unit", {"unit": "kWh"}),
    "appliances": ("time,House kWh,Fridge kWh", ISO + ",{i},{b}", "--import-column", {"import_columns": ("house kwh",)}),
    "generation": ("time,Consumption kWh,Solar kWh", ISO + ",{i},{x}", "--export-column", {"import_columns": ("2",)}),
    "coded direction": (
        "time,direction,kwh", ISO + ",1,{i}\n" + ISO + ",2,{x}", "--import-column", {"import_columns": ("1",)},
    ),
    "unknown home column": (
        "time,flat,kwh", ISO + ",a,{i}\n" + ISO + ",b,{x}", "--meter-column", {"meter_column": "flat", "meters": 1},
    ),
    "total and part": (
        "time,type,kwh", ISO + ",Import total,{i}\n" + ISO + ",Import peak,{a}", "same energy",
        {"import_columns": ("Import total",)},
    ),
    "two times": ("seen,taken,other,kwh", ISO + ",{e:%Y-%m-%d %H:%M},x,{i}", "--time-column", {"time_columns": ("seen",)}),
    "rating in the title": ("Solar array 5 kW\ntime,usage", ISO + ",{i}", "--unit", {"unit": "kWh"}),
    "unknown word": ("time,Bezug kWh,Lieferung kWh", ISO + ",{i},{x}", "--export-column", {"import_columns": ("2",)}),
    "buildings": ("time,B1 kWh,B2 kWh", ISO + ",{i},{x}", "--wide", {"wide": True, "meters": 1}),
    "quantities by phase": (
        "time,a_in_kwh,a_back_kwh,b_in_kwh,b_back_kwh", ISO + ",{a},0,{b},0", "--import-column",
        {"import_columns": ("2", "4")},
    ),
    "utc stamps": ("time,kwh", "{u:%Y-%m-%d %H:%M},{i}", "--stamp-zone", {"stamp_zone": "UTC"}),
}  # fmt: skip


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,Consumption kWh,Solar kWh", ISO + ",{i},{x}"),
        ("time,type,kwh", ISO + ",Consumption,{i}\n" + ISO + ",Solar kWh,{x}"),
    ],
)
def test_naming_the_export_keeps_the_import_and_a_typo_is_refused(read, whole, header, row):
    slots = slots_of("winter")
    homes = read(render(header, row, slots), ZONE.key, export_columns=("solar kwh",))
    assert_reads_as(whole(homes), slots, export=True)
    with pytest.raises(InputError, match="'Sollar'"):
        read(render(header, row, slots), ZONE.key, export_columns=("Sollar",))


@pytest.mark.parametrize("name", UNCLEAR)
def test_unclear_layout_is_refused_until_an_option_settles_it(read, whole, name):
    header, row, cause, options = UNCLEAR[name]
    slots = slots_of("spring")
    with pytest.raises(InputError, match=cause):
        read(render(header, row, slots), ZONE.key)
    homes = read(render(header, row, slots), ZONE.key, **options)
    assert_reads_as(whole(homes), slots, export=False)
