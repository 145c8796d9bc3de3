"""The advice for programs: JSON, CSV, group tags and a SpotPool."""

import csv
import io
import json
import re
from datetime import UTC, datetime

import yaml

from spotkeeper.advise.advice import Rating, SpotAdvice
from spotkeeper.advise.history import PricedOffering
from spotkeeper.advise.mix import Mix
from spotkeeper.advise.readers import BANDS
from spotkeeper.advise.specs import Spec
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import PREFIX
from spotkeeper.values import Json, printable

TAG_VALUE_LENGTH = 256
PLACEHOLDER = "my-group"


def within_cutoff(offering: PricedOffering, cutoff: float) -> bool | None:
    """The cutoff is in tenths of the on-demand price."""
    return None if offering.discount is None else round(10 * (1 - offering.discount), 9) <= cutoff


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _offering(offering: PricedOffering, cutoff: float) -> Json:
    spec = offering.spec
    return {
        "instance_type": spec.name,
        "zone": offering.zone,
        "vcpus": spec.vcpus,
        "memory_gib": spec.memory_gib,
        "architecture": spec.architecture,
        "price": offering.price,
        "price_per_core_hour": _rounded(offering.price_per_core_hour, 12),
        "on_demand_price": offering.on_demand,
        "discount": _rounded(offering.discount, 6),
        "within_cutoff": within_cutoff(offering, cutoff),
        "volatility": offering.volatility,
        "sparkline": offering.sparkline,
        "interruption_band": None if offering.band is None else BANDS[offering.band],
    }


def _mix(mix: Mix) -> Json:
    return {
        "instance_types": mix.types,
        "zones": mix.zones,
        "vcpus": mix.smallest.vcpus,
        "memory_gib": mix.smallest.memory_gib,
        "architecture": mix.smallest.architecture,
        "pools": len(mix.pools),
        "price_range": {"low": mix.prices[0], "high": mix.prices[-1]},
        "price_cap": mix.price_cap,
        "placement_score": mix.placement_score,
        "strength": mix.strength,
        "strength_parts": [vars(part) | {"share": _rounded(part.share, 3)} for part in mix.parts],
    }


def _rating(rating: Rating) -> Json:
    return {
        "name": rating.group.name,
        "mix": rating.mix and _mix(rating.mix),
        "add_instance_types": rating.add_types,
        "add_zones": rating.add_zones,
        "problems": rating.problems,
    }


def as_json(advice: SpotAdvice, limit: int, cutoff: float) -> str:
    document = {
        "region": advice.region,
        "until": datetime.fromtimestamp(advice.until, UTC).isoformat(timespec="seconds"),
        "days": advice.days,
        "matched": len(advice.offerings),
        "offerings": [_offering(offering, cutoff) for offering in advice.offerings[:limit]],
        "unpriced": advice.unpriced,
        "mix": advice.mix and _mix(advice.mix),
        "group": advice.rating and _rating(advice.rating),
        "notes": advice.notes,
    }
    return json.dumps(document, indent=2) + "\n"


def as_csv(advice: SpotAdvice, limit: int, cutoff: float) -> str:
    text = io.StringIO()
    columns = [*_offering(PricedOffering(Spec(""), ""), cutoff), "in_mix"]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    mixed = set(advice.mix.pools if advice.mix else ())
    for each in advice.offerings[:limit]:
        cells = _offering(each, cutoff) | {"in_mix": each in mixed}
        writer.writerow({name: _inert(cell) for name, cell in cells.items()})
    return text.getvalue()


def _inert(cell: object) -> object:
    """Text from a file must neither drive a terminal nor be a spreadsheet's formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def _needed(advice: SpotAdvice) -> Mix:
    if advice.mix is None:
        raise SpotkeeperError("there is no mix to write: no type has both a known price and a known size")
    return advice.mix


def _types(advice: SpotAdvice) -> list[str]:
    """A group keeps all of its types, priced or not: this setting would otherwise take some away."""
    own = advice.rating.group.types if advice.rating else ()
    types = list(dict.fromkeys([*own, *_needed(advice).types]))
    # No list means all of the group's types, which is what one too long for a tag amounts to.
    return types if len(",".join(types)) <= TAG_VALUE_LENGTH else []


def as_tags(advice: SpotAdvice) -> str:
    """What `aws autoscaling create-or-update-tags --tags` takes, or without a group, its Tags property."""
    values = {PREFIX + "instance-types": ",".join(_types(advice))}
    rating = advice.rating
    owner = {"ResourceId": rating.group.name, "ResourceType": "auto-scaling-group"} if rating else {}
    tags = [owner | {"Key": key, "Value": value, "PropagateAtLaunch": False} for key, value in values.items()]
    return json.dumps(tags, indent=2) + "\n"


def as_spot_pool(advice: SpotAdvice) -> str:
    group = advice.rating.group.name if advice.rating else PLACEHOLDER
    # A group's name may hold characters that an object's may not.
    name = re.sub(r"[^a-z0-9]+", "-", group.lower()).strip("-")[:253].strip("-")
    document = {
        "apiVersion": PREFIX + "v1alpha1",
        "kind": "SpotPool",
        "metadata": {"name": name or "pool"},
        "spec": {"group": group, "instanceTypes": _types(advice)},
    }
    hint = "" if advice.rating else f"# Put the name of your Auto Scaling group in place of {PLACEHOLDER}.\n"
    return hint + yaml.safe_dump(document, sort_keys=False)


def narrowing_note(advice: SpotAdvice) -> list[str]:
    missing = advice.rating.add_types if advice.rating else _needed(advice).types
    note = "These settings only choose among a group's own types. Its mixed instances policy must list "
    return [note + ", ".join(missing) + "."] if missing else []
