"""Earlier local sweeps, whose `sweep.json` holds the hashes of configs as they were worded then.

A stored hash is never replaced, since it also says what the sweep's trials must go on doing.
"""

import hashlib
import re
from collections.abc import Iterable

from udlens.storage.migrations.configs import migrate_config

#: The shipped configs of format 1 that have changed: how their hashes began, and begin today.
_OF_FORMAT_1 = {
    "e8ca9c7a5266": "f00fb2695d75",  # anneal
    "0b475e5e09d7": "55ed0b06c7a7",  # finetune
    "6c9c7779deb8": "b5e852830dbd",  # gold-pos
    "c4d9ab37bd74": "ddc3fad8754b",  # iden
    "db977e254df7": "8a48cf4a3ea7",  # mlp
    "9d752fef6005": "a3754eb16345",  # pca
    "d899b735f77f": "e058a7f85409",  # vib-continuous
    "f7060d875a71": "611fec6e81e3",  # vib-discrete
    "77696a53b518": "b708a6c8e24e",  # multi-gpu
    "0a2820d5c38b": "86c19b60f9b8",  # multi-node
}
#: Two of those changes bear on the results, and these options take them back.
_AS_IN_FORMAT_1 = {
    "d899b735f77f": "--model.bottleneck.gated=false",
    "77696a53b518": "--scale_batch=false",
}
_START = 12


def config_hash(config: bytes) -> str:
    return hashlib.sha256(config).hexdigest()


def is_unchanged(config: bytes, stored_hash: str) -> bool:
    """Whether a config is the one that a sweep began with, in today's words or in earlier ones."""
    # Formats 2 and 3 hashed earlier paths of bottlenecks, and left the usual reading unsaid.
    earlier = re.sub(rb"(data:\n)?  as_written: false # word by word.*\n", b"", config)
    earlier = earlier.replace(b"udlens.bottleneck.", b"udlens.networks.")
    if stored_hash in (config_hash(config), config_hash(earlier)):
        return True
    return _OF_FORMAT_1.get(stored_hash[:_START]) == config_hash(config)[:_START]


def migrate_command(arguments: list[str], stored_hashes: Iterable[str]) -> list[str]:
    """What follows `udlens` in a trial's command, given the hashes of the configs that it reads."""
    command, *options = migrate_config(arguments)
    starts = {stored[:_START] for stored in stored_hashes}
    kept = [option for start, option in _AS_IN_FORMAT_1.items() if start in starts]
    return [command, *kept, *options]
