"""The floor: nothing but gzip and orjson. Prints how many events it parsed."""

import gzip
import sys
from pathlib import Path

import orjson

path = Path(sys.argv[1])
count = 0
if path.is_dir():
    for file in path.rglob("*.json.gz"):
        count += len(orjson.loads(gzip.decompress(file.read_bytes()))["Records"])
else:
    with path.open("rb") as lines:
        for line in lines:
            orjson.loads(line)
            count += 1
print(count)
