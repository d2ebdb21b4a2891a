"""Work that a command does once, but that a process of the tests would repeat for each of hundreds.

Only `BRIEF` changes a result. A command in a new interpreter takes none of these shortcuts.
"""

import copy
import functools
import os
import sys
from dataclasses import replace

import yaml

#: A variable that cuts the fits around training to a few rounds, which try all their operations.
BRIEF = "UDLENS_TEST_BRIEF_FITS"


def install():
    from lightning.fabric.utilities import registry
    from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultMetric

    from udlens_cli.training.lightning_cli import UdlensCLI

    os.fsync = lambda descriptor: None
    registry.entry_points = functools.cache(registry.entry_points)
    yaml.safe_load = _loading_once(yaml.safe_load)
    _ResultMetric.to = _moving_only_if_elsewhere(_ResultMetric.to)
    UdlensCLI.setup_parser = _building_once(UdlensCLI.setup_parser)
    _wrap_in_jsonargparse("find_action_and_subcommand", _finding_once)
    _wrap_in_jsonargparse("get_signature_parameters", _resolving_once)
    if os.environ.get(BRIEF):
        shorten_fits(setattr)


def shorten_fits(patch):
    """`patch` is `setattr`, or monkeypatch's."""
    import scipy.optimize

    from udlens.bottleneck import refitting, sequence_prior
    from udlens.probing.training import Training

    def search(*arguments, options, usual=scipy.optimize.minimize_scalar, **others):
        return usual(*arguments, options=options | {"maxiter": 2}, **others)

    def tune(training, network, usual=Training.tune):
        usual(replace(training, epochs=max(1, training.epochs // 4)), network)

    patch(scipy.optimize, "minimize_scalar", search)
    patch(refitting, "_ROUNDS", 2)
    patch(sequence_prior, "_MAX_EPOCHS", 2)
    patch(Training, "tune", tune)


def _loading_once(load):
    remembered = functools.lru_cache(500)(load)
    return lambda text: (
        copy.deepcopy(remembered(text)) if isinstance(text, str | bytes) else load(text)
    )


def _moving_only_if_elsewhere(move):
    """Lightning walks every attribute of a logged value, each time that it is logged."""
    import torch  # here, since xdist's controller loads this file and has no use for torch

    def to(metric, device):
        held = [*vars(metric).values(), *metric._defaults.values()]
        places = {value.device for value in held if isinstance(value, torch.Tensor)}
        there = metric.is_tensor and places == {torch.device(device)}
        return metric if there else move(metric, device)

    return to


def _building_once(build):
    parsers = {}

    def setup_parser(cli, *arguments):
        key = cli.request.command, cli.request.task
        if key not in parsers:
            build(cli, *arguments)
            parsers[key] = cli.parser
        cli.parser = parsers[key]

    return setup_parser


def _wrap_in_jsonargparse(name, wrap):
    """The name is private, so a release that lacks it is only slower."""
    modules = [module for path, module in sys.modules.items() if path.startswith("jsonargparse.")]
    if users := [module for module in modules if name in vars(module)]:
        wrapped = wrap(getattr(users[0], name))
        for module in users:
            setattr(module, name, wrapped)


def _finding_once(find):
    def find_action(parser, dest, exclude=None):
        found = vars(parser).setdefault("_found", {})
        key = dest, exclude, len(parser._actions)
        if key not in found:
            found[key] = find(parser, dest, exclude)
        return found[key]

    return find_action


def _resolving_once(resolve):
    resolved, under_way = {}, []

    def get_signature_parameters(component, method_or_property=None, logger=True):
        key = component, method_or_property
        if not isinstance(component, type) or under_way:  # a base's depend on whose base it is
            return resolve(*key, logger)
        if key not in resolved:
            under_way.append(key)
            try:
                resolved[key] = resolve(*key, logger)
            finally:
                under_way.clear()
        return [copy.copy(parameter) for parameter in resolved[key]]

    return get_signature_parameters
