"""The part of a checkpoint's record that rebuilds a network."""

from dataclasses import asdict

from udlens._util.version import FORMAT_VERSION
from udlens.bottleneck.network import ParserNetwork
from udlens.networks.tagger import TaggerNetwork
from udlens.storage.record import HeadRecord, Record


def network_record(network: TaggerNetwork | ParserNetwork) -> Record:
    record: Record = {
        "format_version": FORMAT_VERSION,
        "task": "tagger",
        "vocabulary": network.vocabulary.to_dict(),
        "settings": asdict(network.settings),
        "temperatures": network.temperatures,
    }
    if isinstance(network, TaggerNetwork):
        return record
    record |= network.sequences.record()
    return record | {
        "task": "parser",
        "sizes": asdict(network.sizes),
        "features": asdict(network.features.settings),
        "bottleneck": network.bottleneck.describe(),
        "heads": [HeadRecord(**head.describe(), labels=head.labels) for head in network.heads],
        "finetune": network.tuned_source is not None,
    }
