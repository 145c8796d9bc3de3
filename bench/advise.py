"""`spotkeeper advise` on generated price records, as the AWS CLI prints them and as CSV."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench._command import timed
from bench.rows import Row

RECORDS = (100_000, 1_000_000)
SIZES = ["large", "xlarge", "2xlarge", "4xlarge", "8xlarge"]
TYPES = [
    f"{series}{generation}{kind}.{size}"
    for series in "cmr"
    for generation in "5678"
    for kind in ("", "a", "ad", "d", "dn", "g", "gd", "i", "id", "in", "n")
    for size in SIZES
]
RECORD = """        {{
            "AvailabilityZone": "{}",
            "InstanceType": "{}",
            "ProductDescription": "Linux/UNIX",
            "SpotPrice": "{:.6f}",
            "Timestamp": "{}"
        }}"""


def write(folder: Path, records: int) -> list[Path]:
    """Written a record at a time: a child's peak memory starts from its parent's."""
    chance = random.Random(1)
    paths = [folder / "prices.json", folder / "prices.csv"]
    with paths[0].open("w") as document, paths[1].open("w") as sheet:
        document.write('{\n    "SpotPriceHistory": [\n')
        sheet.write("AvailabilityZone,InstanceType,ProductDescription,SpotPrice,Timestamp\n")
        for number in range(records):
            zone, name = f"us-east-1{chance.choice('abcdef')}", chance.choice(TYPES)
            price = 0.03 * 2 ** SIZES.index(name.split(".")[1]) * chance.uniform(1, 1.3)
            when = datetime.fromtimestamp(1_750_000_000 - number * 7 * 86_400 // records, UTC).isoformat()
            document.write((",\n" if number else "") + RECORD.format(zone, name, price, when))
            sheet.write(f"{zone},{name},Linux/UNIX,{price:.6f},{when}\n")
        document.write("\n    ]\n}\n")
    return paths


def run(repeats: int) -> list[Row]:
    rows = []
    with TemporaryDirectory() as folder:
        for records, path in ((count, each) for count in RECORDS for each in write(Path(folder), count)):
            runs = [timed("advise", "--prices", path, "--output", "json") for _ in range(repeats)]
            if any(json.loads(printed)["matched"] != 6 * len(TYPES) for _, _, printed in runs):
                raise RuntimeError(f"advise missed offerings in {path.name}")
            seconds, megabytes = [each[0] for each in runs], [each[1] for each in runs]
            what = f"{records:,} records as {path.suffix[1:].upper()}"
            rows += [
                Row(f"{what}: time", "s", seconds, target="under 5 s", met=median(seconds) < 5),
                Row(f"{what}: peak memory", "MB", megabytes, target="under 1 GB", met=max(megabytes) < 1000),
            ]
    return rows
