"""`udlens dashboard`: the W&B workspace, as code."""

import os
from typing import Any

from udlens.errors import UdlensError, first_line
from udlens_cli.main import Parser
from udlens_cli.training.commands import refuse_shadowing


def dashboard(arguments: list[str]) -> None:
    parser = Parser("dashboard")
    parser.add_argument("--project", default=os.environ.get("WANDB_PROJECT") or "udlens")
    parser.add_argument(
        "--entity", default=os.environ.get("WANDB_ENTITY"), help="the team or user (default: yours)"
    )
    parser.add_argument(
        "--update",
        metavar="URL",
        help="rebuild this saved view, where a plain call would add another",
    )
    parser.add_argument("--dry_run", action="store_true", help="list the panels, and save nothing")
    options = parser.parse_args(arguments)
    try:
        import wandb_workspaces.workspaces as workspaces
    except ImportError:
        raise UdlensError(
            "the dashboard needs the dashboard extra: pip install wandb-workspaces"
        ) from None
    if options.dry_run:
        for section in sections():
            print(section.name, *(panel.title for panel in section.panels), sep="\n  ")
        return
    refuse_shadowing()
    import wandb

    from callbacks.reporter import wandb_logged_in

    if not wandb_logged_in():
        raise UdlensError(
            "you are not logged in to W&B; run wandb login, or use udlens report for a page that "
            "needs no account"
        )
    try:
        if options.update:
            view = workspaces.Workspace.from_url(options.update)
            view.sections = sections()
        else:
            entity = options.entity or wandb.Api().default_entity
            view = workspaces.Workspace(entity, options.project, name="udlens", sections=sections())
        print(view.save().url)
    except (wandb.Error, ValueError) as error:
        raise UdlensError(f"W&B did not save the workspace: {first_line(error)}") from None


def sections() -> list[Any]:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    def scatter(x: str, y: str, log_x: bool = False) -> Any:
        """One point a run, from the summary of its best checkpoint."""
        axis = panels.SummaryMetric(x) if "/" in x else panels.Config(x)
        return panels.ScatterPlot(
            title=f"{y} against {x}", x=axis, y=panels.SummaryMetric(y), log_x=log_x
        )

    def line(x: str, y: str) -> Any:
        return panels.LinePlot(title=f"{y} by {x}", x=x, y=[y], max_runs_to_show=50)

    def bars(metric: str, by: str) -> Any:
        return panels.BarPlot(
            title=f"{metric} by {by}",
            metrics=[metric],
            groupby=panels.Config(by),
            groupby_aggfunc="mean",
        )

    information = ("val/i_xt", "val/i_context")
    probes = ("upos_retained", "transitivity", "tense", "number", "stem_error")
    content = {
        "Information plane": [
            scatter(x, y, log_x=True) for y in ("val/i_yt", "val/las") for x in information
        ]
        + [line("val/i_xt", "val/i_yt"), line("val/i_xt", "val/las")],
        "Beta": [scatter("model.beta", y, log_x=True) for y in ("val/las", "val/i_xt")],
        "Probes against compression": [
            scatter("val/i_xt", f"probe/{name}", log_x=True) for name in probes
        ],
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
