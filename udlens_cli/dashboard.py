"""`udlens dashboard`: the W&B workspace, as code."""

from collections.abc import Sequence
from itertools import starmap
from typing import TYPE_CHECKING

from udlens._util.errors import UdlensError, first_line
from udlens._util.lists import listed
from udlens.results.measures import COMPARED_RATES, PROBES, measure, score_at_key
from udlens.studies import STUDIES
from udlens.studies.entry import Entry
from udlens.treebank.targets import TREE, Target
from udlens_cli.main import Parser
from udlens_cli.training.commands import refuse_shadowing

if TYPE_CHECKING:
    from wandb_workspaces.reports.v2.interface import PanelTypes as Panel
    from wandb_workspaces.workspaces import Section

_TARGETS = ("upos", "xpos", "feats", "deprel")
#: The score of any label target, whatever attribute, key or column it names.
_LABEL_SCORES = "^val/(upos|xpos|deprel|feats|(feats|misc|column):[^/]+)$"


def dashboard(arguments: list[str]) -> None:
    parser = Parser("dashboard")
    parser.add_argument("--project", help="default: WANDB_PROJECT, or udlens")
    parser.add_argument("--entity", help="the team or user (default: WANDB_ENTITY, or yours)")
    parser.add_argument(
        "--update",
        metavar="URL",
        help="rebuild this saved view, where a plain call would add another",
    )
    parser.add_argument(
        "--targets",
        nargs="+",
        default=_TARGETS,
        metavar="TARGET",
        help=f"the label targets that get a section of their own (default: {' '.join(_TARGETS)})",
    )
    parser.add_argument("--dry_run", action="store_true", help="list the panels, and save nothing")
    options = parser.parse_args(arguments)
    if options.update and (options.project or options.entity):
        parser.error("the URL of --update names the project and the entity, so leave those out")
    targets = [Target.named(name).name for name in listed(options.targets) if name != TREE]
    try:
        import wandb_workspaces.workspaces as workspaces
    except ImportError:
        raise UdlensError(
            "the dashboard needs the dashboard extra: pip install wandb-workspaces"
        ) from None
    if options.dry_run:
        for section in sections(targets):
            print(section.name, *map(_title, section.panels), sep="\n  ")
        return
    refuse_shadowing()
    import wandb
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError
    from wandb_workspaces.workspaces import errors

    from callbacks.wandb_logger import wandb_logged_in, wandb_setting

    if not wandb_logged_in():
        raise UdlensError(
            "you are not logged in to W&B; run wandb login, or use udlens report for a page that "
            "needs no account"
        )
    try:
        if options.update:
            view = workspaces.Workspace.from_url(options.update)
            view.sections = sections(targets)
        else:
            entity = options.entity or wandb_setting("entity") or wandb.Api().default_entity
            project = options.project or wandb_setting("project") or "udlens"
            view = workspaces.Workspace(entity, project, name="udlens", sections=sections(targets))
        print(view.save().url)
    except errors.UnsupportedViewError:
        raise UdlensError(
            f"{options.update} is no saved view; give --update the URL that udlens dashboard "
            "printed, or leave it out to add a view"
        ) from None
    except (
        wandb.Error,
        WandbApiFailedError,
        errors.SpecVersionError,
        errors.ViewSpecConflictError,
        ValueError,
    ) as error:
        raise UdlensError(f"W&B did not save the workspace: {first_line(error)}") from None


def _title(panel: "Panel") -> str:
    if hasattr(panel, "chart_strings"):
        return panel.chart_strings["title"]
    return getattr(panel, "table_name", None) or panel.title


def _axis(key: str) -> str | None:
    """An axis's title, or None to show the key. A round of annealing repeats dev's figures."""
    known = (measure(key.replace("anneal/", "val/")), measure(key))
    return next((found.stored_axis for found in known if found.definition), None)


def sections(targets: Sequence[str] = ()) -> list["Section"]:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    def scatter(x: str, y: str, log_x: bool = False) -> "Panel":
        """One point a run, from the summary of its best checkpoint."""
        axis = panels.SummaryMetric(x) if "/" in x else panels.Config(x)
        return panels.ScatterPlot(
            title=f"{y} against {x}", x=axis, y=panels.SummaryMetric(y), log_x=log_x
        )

    def line(x: str, y: str) -> "Panel":
        """The logged history. Only annealing's rounds are measured as a finished run is."""
        title = f"{y} by {x}" + ("" if x.startswith("anneal/") else ", during training")
        return panels.LinePlot(
            title=title, x=x, y=[y], title_x=_axis(x), title_y=_axis(y), max_runs_to_show=50
        )

    def bars(metric: str, by: str) -> "Panel":
        return panels.BarPlot(
            title=f"{metric} by {by}",
            metrics=[metric],
            title_x=_axis(metric),
            groupby=panels.Config(by),
            groupby_aggfunc="mean",
        )

    def table_lines(name: str, x: str, y: str, each: str | None = None) -> "Panel":
        """A line for each run, or for each value of the column `each`, from a logged table."""
        return panels.CustomChart(
            query={"summaryTable": {"tableKey": f"tables/{name}"}},
            chart_name="wandb/line/v0",
            chart_fields={"x": x, "y": y, "stroke": each},
            chart_strings={"title": f"{y} by {x}"},
        )

    def table(name: str) -> "Panel":
        return panels.WeavePanelSummaryTable(table_name=f"tables/{name}")

    def figure(name: str) -> "Panel":
        return panels.MediaBrowser(title=f"figures/{name}", media_keys=[f"figures/{name}"])

    def matching(title: str, pattern: str) -> "Panel":
        title += ", during training"
        return panels.LinePlot(title=title, x="epoch", metric_regex=pattern, max_runs_to_show=50)

    def target_panels(target: str) -> list["Panel"]:
        sampled = f"val/{target}_sampled"
        return [
            line("epoch", f"val/{target}"),
            scatter("val/i_xt", sampled, log_x=True),
            table_lines("curve", "i_xt", f"{target}_sampled"),
        ]

    def study_panels(entry: Entry) -> list["Panel"]:
        by_model = (bars(key, "data.embeddings") for key in entry.bars)
        lines, tables = starmap(table_lines, entry.lines), map(table, entry.shown_tables)
        return [*map(figure, entry.figures), *by_model, *lines, *tables]

    information = ("val/i_xt", "val/i_context")
    content = {
        "Information plane": [
            scatter(x, y, log_x=True) for y in ("val/i_yt", "val/las_sampled") for x in information
        ]
        + [line("val/i_xt", "val/i_yt"), line("val/i_xt", "val/las_sampled")],
        "Curve": [table_lines("curve", "i_xt", y) for y in ("las_sampled", "i_yt", "i_context")],
        "Layers and rates": [scatter("data.layer", score_at_key(rate)) for rate in COMPARED_RATES],
        **{entry.title: study_panels(entry) for entry in STUDIES.values()},
        "Comparisons": [table("comparison")],
        "Checkpoint series": [figure("series"), figure("series_pairs"), table("series")],
        "Across languages": [figure("matrix"), table("matrix")],
        "Targets and treebanks": [
            matching("each label target's accuracy", _LABEL_SCORES),
            matching("I(Y;T) of each target", "^val/i_yt/"),
            matching("LAS on each treebank", "^val/las/"),
        ],
        **{f"Target {target}": target_panels(target) for target in targets},
        "Beta": [scatter("model.beta", y, log_x=True) for y in ("val/las", "val/i_xt")],
        "Probes against compression": [scatter("val/i_xt", key, log_x=True) for key in PROBES],
        "Learning curves": [
            line("epoch", y)
            for y in (
                "train/loss",
                "val/upos",
                "val/ufeats",
                "val/las",
                "val/i_xt",
                "pdi/mass_excess",
            )
        ],
        "PDI by language and balance": [
            bars(f"pdi/{name}", "run.treebank")
            for name in ("mass", "mass_excess", "equal_excess", "head_forwardness")
        ]
        + [
            scatter("model.forward_units", y)
            for y in ("val/upos", "pdi/mass_excess", "pdi/head_forwardness")
        ],
        "Annealing": [
            line("anneal/round", f"anneal/{name}") for name in ("k", "beta", "splits", "merges")
        ]
        + [
            line("anneal/i_xt", "anneal/i_yt"),
            line("anneal/i_xt", "anneal/las"),
            line("anneal/k", "probe/upos_retained"),
        ],
    }
    return [
        workspaces.Section(name=name, panels=items, is_open=True) for name, items in content.items()
    ]
