"""report.html: a self-contained file with no scripts."""

from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
import pandas as pd
import torch
from matplotlib.figure import Figure

from salto.report import tables
from salto.report.field_plots import plot_field_evolution
from salto.report.forecast_plots import FORECAST_DRAW_COUNT, plot_forecast
from salto.report.plotted_case import PlottedCase
from salto.report.plotting import encode_base64_png, use_style
from salto.report.position_plots import get_plotted_coordinates, plot_profile_misfit, plot_sensitivities
from salto.report.posterior_plots import plot_parameter_pairs, plot_posterior_positions, thin_draws
from salto.report.residual_plots import plot_fit

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("salto.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_MAX_LISTED_CASES = 2000


@torch.no_grad()
def render_report(summary: dict[str, Any], sources: pd.DataFrame, plotted_cases: Sequence[PlottedCase]) -> str:
    """Render the HTML report.

    Args:
        summary: The content of `summary.json`.
        sources: The table `sources.csv`.
        plotted_cases: The cases that have a section with figures.
    """
    names, listed_cases = tables.get_parameter_names(sources.columns), summary["cases"][:_MAX_LISTED_CASES]
    with use_style():
        sections = [
            (case, [(caption, encode_base64_png(figure)) for caption, figure in _plot_case(case, summary["method"])])
            for case in plotted_cases
        ]
    return TEMPLATES.get_template("report.html").render(
        summary=summary,
        listed_cases=listed_cases,
        case_rows=tables.build_case_rows(listed_cases, sources, names),
        fault_rows=tables.build_fault_rows(listed_cases),
        comparison_rows=tables.build_comparison_rows(summary.get("comparison", []), names),
        validation_rows=tables.build_validation_rows(summary["model"]["validation"]),
        sections=sections,
    )


def _plot_case(case: PlottedCase, method: str) -> Iterator[tuple[str, Figure]]:
    """Yield each figure that applies to the case, after its caption."""
    space, posterior = case.problem.space, case.result.posterior
    if not case.result.is_reportable:
        return
    yield "Fitted and observed anomalies.", plot_fit(case, method)
    if not space.source_count:
        return
    if posterior:
        draws = thin_draws(posterior.draws)
        if space.family.get_position_indices(space.domain):
            yield "Posterior draws. Triangles are sensors.", plot_posterior_positions(case.problem, draws)
        yield "Marginal and pairwise posterior distributions.", plot_parameter_pairs(space.event_layout, draws)
        caption = (
            "The forecast of the lifted model at the sensors with the largest anomalies, with a 95% band that includes "
            f"its error, from {FORECAST_DRAW_COUNT} draws. salto forecast uses more, for any position and time."
        )
        yield caption, plot_forecast(case)
    if get_plotted_coordinates(space):
        caption = (
            "The misfit over the strongest source's position, minimized over its intensity. "
            "The best fit is red, and any alternative modes are orange."
        )
        yield caption, plot_profile_misfit(case)
    yield "The evolution of the estimated event, by each method.", plot_field_evolution(case)
    if posterior and get_plotted_coordinates(space):
        caption = (
            "Sensitivity at finite amplitude: each sensor's last anomaly "
            "over the position of one source with the estimated intensity."
        )
        yield caption, plot_sensitivities(case)
