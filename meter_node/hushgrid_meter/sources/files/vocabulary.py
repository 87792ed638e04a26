"""What the words in column names and row labels mean. Patterns match `spellings.words`."""

import re
from typing import Literal

from hushgrid_protocol.spellings import name_key, words

Flow = Literal["import", "use", "export", "generation", "net"]

# Each unit's size in Wh, or in W for a power.
UNITS = {"kWh": 1e3, "Wh": 1.0, "MWh": 1e6, "kW": 1e3, "W": 1.0}


class Words:
    """Any of several alternatives, as whole words. `~` stands for the rest of a word."""

    def __init__(self, alternatives: str) -> None:
        choices = "|".join(part.strip() for part in alternatives.split(","))
        self._pattern = re.compile(rf"\b(?:{choices.replace('~', '[a-z0-9]*')})\b")

    def __call__(self, name: str) -> bool:
        name = name[:200]
        apart = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-zA-Z])", " ", name)  # As in readingEnd.
        return any(self._pattern.search(words(spelling)) for spelling in {name, apart})

    def only(self, name: str) -> bool:
        return not self._pattern.sub("", words(name)).strip()


TIME = Words(
    "~time~, ~date, date~, ts, t, tstp, epoch, unix~, day, hour~, period~, interval~, start~, "
    "end, from, last changed, ~datum, ~zeit~, tijd~, fecha, hora, heure, data, ora, dato, tid"
)
START = Words("start~, ~start, begin~, from, von, ab, van, debut, desde, inicio, fra, fran")
END = Words(
    "end, ending, ends, ende, end(time|date)~, (interval|period|hour|time)end~, until, to, till, "
    "bis, tot, eind~, fin, hasta, til, slut~, he"
)
BOOKKEEPING = Words("~created~, ~updated~, ~modified~, insert~, loaded, exported, received, bill~")
ORDINAL = Words(
    "hour~, hora, he, hr, heure, stunde, uur, ora, ~period, periodo, sp, slot, interval"
)
DURATION = Words("duration, length, minutes, seconds, resolution")
ZONE = Words("tz, time ?zone, (utc ?)?offset, zeitzone")
LOCAL = Words("local~")

_ID = "(id|no|nr|num|number|name|code|ref|key|identifier)?"
_METER_NAMES = (  # Best first. Whole names, without spaces.
    "(mpan|mprn|nmi|ean|cups|prm|pdl|pod|icp|esiid|gsrn|lclid|p?uprn|zahlpunkt|messlokation|"
    "malepunkts?|mittauspisteentunnus|"
    f"meteringpoint|usagepoint|servicepoint|identifiantprm){_ID}",
    f"(smart)?(meter|zahler|compteur){_ID}",
    f"(home|house|household|dwelling|premises?|site|building|property|dataid|hh){_ID}",
    f"(customer|consumer|client|user|account|device|kunde|klant){_ID}",
    "id|vid",
    "(meter)?serial(no|number)?|zahlernummer",
)
SERIAL = Words("~serial~, zahlernummer")
DIRECTION = Words("~direction, flow, ~richtung, richting")
LABEL = Words(
    "~type, kind, register~, channel, category, con gen, obis~, suffix, uom, "
    "unit, units, eenheid, einheit, unite, unidad, enhet, commodity, fuel, "
    "measure~, metric, variable, quantity, service"
)
STATUS = Words("~status, quality, flag, estimated, valid~, notes?, description, comment~, tariff")

# These are never electricity, whatever their unit. The next may be, if they are counted in Wh.
_OTHER_QUANTITY = Words(
    "~cost~, price~, eur, euros?, gbp, usd, aud, pence, kosten, ~preis, prijs, prix, bedrag, "
    "~gas, gas~, gaz, m3, therms?, ccf, gal, gallons?, lit(re|er)s?, ~varh?, kvah?, ~reactive~, "
    "reactiva, blind~, capacitie~, inductie~, apparent, volt~, amps?, hz, temp~, co2~, "
    "[3-8] (8|29) \\d"
)
_SIDE_COLUMN = Words(
    "charges?, credit, rate, cents?, p, water, heat, steam, v, current a, intensity, frequency, "
    "factor, humidity, carbon, capacity, kwp, max~, min, minimum, peak demand, post ?code, zip, "
    "latitude, longitude, year, month, weekday, quality, flag, ~status, count, soc, percent~, "
    "forecast, unnamed, row"
)
ENERGY = Words("energ~, electric~, power, vermogen, leistung, puissance, demand, strom, stroom")
VALUE = Words(
    "~value, valeur, valor, ~wert, waarde, volume, quantity, state, reading, read, amount"
)
CUMULATIVE = Words("cumul~, ~stand, ~standen, [12] 8 \\d, odometer, lifetime")
MAYBE_CUMULATIVE = Words("register, reading, read, index, counter, total, sum")
PART = Words(
    "(t|l|tariff?|tarief|rate|phase|register|electricity) ?\\d, [12] 8 [1-9], ~peak, shoulder, "
    "day, night, dag, nacht, tag, ht, nt, hp, hc, dal, piek, low, high, normal, controlled, "
    "general, [eb]\\d, (phase|mains) [abc]"
)
TOTAL = Words("~total~, sum, summe, gesamt, totaal, [12] 8 0, 24 hr, average, mean")

_FLOWS: dict[Flow, Words] = {  # The first that matches wins.
    "export": Words(
        "~export~, return~, received, inject~, ~einspeis~, teruglever~, feed ?in, to grid, sold, "
        "surplus, vertid~, excedent~, immess~, 2 (8|9|29|5) \\d, reverse, a minus, b\\d"
    ),
    "import": Words(
        "~import~, delivered, offtake, afname, ~bezug, from grid, grid (consum~|usage), bought, "
        "purchased, levering, soutir~, prelev~, "
        "1 (8|9|29|5) \\d, forward, general supply, controlled load, a plus, e\\d"
    ),
    "generation": Words("generat~, gen, produc~, produk~, solar, pv, erzeugung, opwek~, yield"),
    "net": Words("net, netto, grid"),
    "use": Words(
        "~consum~, consom~, con, usage, used?, load, ~verbrauch~, verbruik, forbruk~, forbrug, "
        "kulutus, aggregate, mains?"
    ),
}
_UNIT_WORDS = {
    "kWh": Words("~kwh, kwh~, k ?w ?h, kilo wh, kilo ?watt ?hours?"),
    "MWh": Words("m ?wh"),
    "Wh": Words("w ?h, watt ?hours?"),
    "kW": Words("k ?w, kilo ?watts?"),
    "W": Words("w, watts?"),
}


def flow_of(name: str) -> Flow | None:
    name = re.sub(
        r"(?i)\ba\+|\+a\b", " a plus ", re.sub(r"(?i)\ba-(?!\w)|(?<!\w)-a\b", " a minus ", name)
    )
    return next((flow for flow, matches in _FLOWS.items() if matches(name)), None)


def unit_of(name: str) -> str | None:
    if re.search(r"\bmWh\b", name):  # Milli, which must not pass for mega.
        return None
    return next((unit for unit, matches in _UNIT_WORDS.items() if matches(name)), None)


def is_other_quantity(name: str) -> bool:
    signs = r"(?i)[$£€%°]|(/|per )kwh|\(a\)|^([av]|water( usage)?)$"
    return _OTHER_QUANTITY(name) or bool(re.search(signs, name))


def is_side_column(name: str) -> bool:
    """Say whether a column of numbers is something other than the electricity."""
    plain = re.sub(r"(?i)\d+[ _-]?min|rate ?\d|(day|night|peak) rate", "", name)
    in_wh = (unit_of(name) or "").endswith("h")
    return is_other_quantity(name) or (not in_wh and _SIDE_COLUMN(plain))


def meter_rank(name: str) -> int | None:
    """Say how surely a column names the home: lower is surer."""
    key = name_key(name)
    return next((i for i, pattern in enumerate(_METER_NAMES) if re.fullmatch(pattern, key)), None)
