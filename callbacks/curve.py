"""The trade-off curve of a model that knows a range of rates."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning import LightningModule, Trainer

from callbacks.analysis import ParserAnalysis
from callbacks.maps import Maps
from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.probes import Probes
from callbacks.reporter import Reporter
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from lightning_modules.backlog import Owed, log_late
from udlens._util.errors import UdlensError, require_at_least
from udlens._util.precision import full_precision
from udlens._util.tables import Row
from udlens.bottleneck.curve import KNOTS, Curve, positions
from udlens.bottleneck.evaluation import (
    Columns,
    for_information,
    measure_sample,
    sample_entropies,
    summarise,
)
from udlens.bottleneck.policy import TOLERANCE
from udlens.figures.information import trade_off
from udlens.heads.calibration import CALIBRATION_WORDS
from udlens.results.measures import COMPARED_RATES, chart_title, score_at_key, with_bits

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

#: Beta, and the sums by sentence.
_Point = tuple[float, Columns]


class TradeOff(ParserAnalysis):
    """Score a curve model at many rates: on a sample of dev in training, and on all of it after.

    Args:
        points: The rows of tables/curve.csv, evenly spaced in the logarithm of the rate.
        analysed_points: At how many of them the probes and the maps run, if those are enabled.
        tighten: Try the tighter estimate of I(Y;T) at every point, as --plane.tighten does.
    """

    def __init__(self, points: int = 11, analysed_points: int = 4, tighten: bool = False) -> None:
        require_at_least(2, points=points)
        require_at_least(1, analysed_points=analysed_points)
        self.points, self.analysed_points = points, analysed_points
        self.tighten = tighten
        self._entropies: Columns = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        _curve_of(module := module_of(pl_module, ParserModule))
        module.tighten |= self.tighten
        self._entropies = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, reporter = module_of(pl_module, ParserModule), Reporter.of(trainer)
        if module.validating_in_training and trainer.is_global_zero:
            network, dev = module.network, module.examples("dev")
            knots = _trace(module, KNOTS, partial(measure_sample, network, dev, CALIBRATION_WORDS))
            if module.backlog.owed:
                kept = [(beta, for_information(module.heads, sums)) for beta, sums in knots]
                module.backlog.owed[-1]["notes"]["curve"] = reporter.step, kept
            rows = _rows(module, knots, {} if module.backlog.owed else self._entropies_of(module))
            _chart(module, reporter, rows, "_in_training")
            keys = ("beta", "i_xt", "i_yt", f"{module.heads[0].score}_sampled")
            reporter.scalars(_by_knot(rows, keys))
        super().on_validation_end(trainer, pl_module)

    def on_results_completed(self, module: ParserModule, owed: Owed) -> None:
        if module.trainer.is_global_zero and "curve" in owed["notes"]:
            step, knots = owed["notes"]["curve"]
            rows = _rows(module, knots, self._entropies_of(module))
            _chart(module, Reporter.of(module.trainer), rows, "_in_training")
            log_late(module.trainer, _by_knot(rows, ["i_yt"]), owed["epoch"], step)

    def _entropies_of(self, module: ParserModule) -> Columns:
        """On the sample of dev."""
        if not self._entropies:
            dev, treebanks = module.examples("dev"), module.data.parts
            self._entropies = sample_entropies(
                module.heads, dev, treebanks, "dev", CALIBRATION_WORDS
            )
        return self._entropies

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        log.info("Scoring the curve at %d rates", self.points)
        measure = partial(module.finished.measure, "dev", module.tightens)
        rows = _rows(module, _trace(module, self.points, measure), {})
        self._at_points(module, data, rows)
        reporter.table("curve", rows)
        reporter.figure("curve", trade_off({"dev": rows}, score=module.heads[0].score))
        _chart(module, reporter, rows)
        rates = [row["i_xt"] for row in rows]
        reporter.summarise({"curve/lowest_rate": min(rates), "curve/highest_rate": max(rates)})
        if max(rates) < (1 - TOLERANCE) * (aim := _curve_of(module).highest):
            log.info(
                "The curve ends at %.3g nats a word, though it aimed at %.3g. Beta can only hold "
                "a rate down, and training found no use for more.",
                max(rates),
                aim,
            )
        reporter.summarise(_scores_at_rates(rows, f"{module.heads[0].score}_sampled"))

    def _at_points(self, module: ParserModule, data: ParserDataModule, rows: list[Row]) -> None:
        callbacks = module.trainer.callbacks  # type: ignore[attr-defined]
        if not (analyses := [c for c in callbacks if isinstance(c, Probes | Maps)]):
            return
        chosen = np.linspace(0, self.points - 1, self.analysed_points).round().astype(int)
        for index in np.unique(chosen):
            log.info("Analysing the tags at %.3g nats a word", rows[index]["i_xt"])
            with module.at(positions(self.points)[index]):
                for analysis in analyses:
                    analysis.analyse(module, data, _AtPoint(module.trainer, index, rows[index]))


def _curve_of(module: ParserModule) -> Curve:
    if not isinstance(module.bottleneck, Curve):
        raise UdlensError(
            f"a {type(module.bottleneck).__name__} has one rate, and so no curve; give "
            "--model.bottleneck GaussianCurve or CategoricalCurve, or --curve.enabled false"
        )
    return module.bottleneck


def _trace(module: ParserModule, points: int, measure: Callable[[], Columns]) -> list[_Point]:
    found = []
    for position in positions(points):
        with module.at(position), full_precision(module.device):
            found.append((_curve_of(module).beta, measure()))
    return found


def _rows(module: ParserModule, points: Sequence[_Point], added: Columns) -> list[dict[str, float]]:
    """The figures at each point, from its own sums and those that all share."""
    return [
        {"point": point, "beta": beta} | with_bits(summarise(module.heads, sums | added))
        for point, (beta, sums) in enumerate(points)
    ]


def _by_knot(rows: Sequence[Row], keys: Sequence[str]) -> dict[str, float]:
    cells = ((key, row) for row in rows for key in keys if key in row)
    return {f"curve/{key}/knot{row['point']}": row[key] for key, row in cells}


def _scores_at_rates(rows: Sequence[Row], score: str) -> dict[str, float]:
    """Between the nearest two rows, in the logarithm of the rate, and never beyond the ends."""
    points = sorted((row["i_xt"], row[score]) for row in rows if score in row and row["i_xt"] > 0)
    rates, scores = ([point[part] for point in points] for part in (0, 1))
    return {
        score_at_key(rate): float(np.interp(np.log(rate), np.log(rates), scores))
        for rate in COMPARED_RATES
        if points and rates[0] <= rate <= rates[-1]
    }


def _chart(module: ParserModule, reporter: Outputs, rows: Sequence[Row], suffix: str = "") -> None:
    for y in ("i_yt", f"{module.heads[0].score}_sampled"):
        if y in rows[0]:
            when = "The curve during training" if suffix else "The curve"
            title = f"{when}: {chart_title('val/i_xt', f'val/{y}')}"
            reporter.chart(f"curve_{y}{suffix}", rows, "i_xt", y, title)


class _AtPoint(Outputs):
    """Files an analysis under one point of the curve, and puts its figures in that point's row."""

    def __init__(self, trainer: Trainer, point: int, row: dict[str, float]) -> None:
        super().__init__(trainer)
        self.suffix, self.row = f"_point{point}", row

    def summarise(self, values: Mapping[str, Any]) -> None:
        self.row.update({key: v for key, v in values.items() if isinstance(v, int | float)})

    def table(self, name: str, rows: Sequence[Row], upload: bool | Sequence[Row] = True) -> None:
        super().table(name + self.suffix, rows, upload)

    def figure(self, name: str, figure: "Figure") -> None:
        figure.suptitle(f"beta {self.row['beta']:.2g}, {self.row['i_xt']:.3g} nats a word")
        super().figure(name + self.suffix, figure)
