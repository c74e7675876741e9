//! Plots the share of values that are proved robust against the budget, as SVG.

use itertools::Itertools;
use maud::{Html, html};

use super::RobustnessReport;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 240.0;
/// The space around the plot area, for the labels of the axes.
const MARGIN: f64 = 48.0;
/// At most this many budgets get a label.
const MAX_LABEL_COUNT: usize = 12;
const CURVE_COLOUR: &str = "#1a7f37";

/// The budgets are numbers of edits if `has_edits`, and otherwise fractions of the noise.
pub(super) fn render_curve(robustness: &RobustnessReport, has_edits: bool) -> Html {
    let max_budget = robustness.curve.last().map_or(1.0, |point| point.budget);
    let total = robustness.counts.compute_total() as f64;
    let to_x = |budget: f64| (MARGIN + budget / max_budget * (WIDTH - 1.5 * MARGIN)).round();
    let to_y = |share: f64| (HEIGHT - MARGIN - share * (HEIGHT - 1.4 * MARGIN)).round();
    let format_budget =
        |budget: f64| if has_edits { budget.to_string() } else { format!("{}%", budget * 100.0) };
    let positions = robustness
        .curve
        .iter()
        .map(|point| (to_x(point.budget), to_y(point.holds as f64 / total)))
        .collect_vec();
    let label_step = robustness.curve.len().div_ceil(MAX_LABEL_COUNT);
    html! {
        figure.curve {
            div.drawing {
                svg xmlns="http://www.w3.org/2000/svg" role="img" width=(WIDTH) height=(HEIGHT) font-size="12" text-anchor="middle" fill="#374151" {
                    @for percent in [0, 25, 50, 75, 100] {
                        @let y = to_y(f64::from(percent) / 100.0);
                        line x1=(to_x(0.0)) x2=(to_x(max_budget)) y1=(y) y2=(y) stroke="#d1d5db" {}
                        text x=(MARGIN / 2.0) y=(y + 4.0) { (percent) "%" }
                    }
                    @for point in robustness.curve.iter().step_by(label_step) {
                        text x=(to_x(point.budget)) y=(to_y(0.0) + 18.0) { (format_budget(point.budget)) }
                    }
                    text x=(WIDTH / 2.0) y=(HEIGHT - 8.0) { (if has_edits { "edits" } else { "share of the noise" }) }
                    polyline points=(positions.iter().map(|(x, y)| format!("{x},{y}")).join(" ")) fill="none" stroke=(CURVE_COLOUR) stroke-width="2" {}
                    @for (point, (x, y)) in robustness.curve.iter().zip(&positions) {
                        circle cx=(x) cy=(y) r="3.5" fill=(CURVE_COLOUR) { title { (point.holds) " of " (total) } }
                    }
                }
            }
            figcaption { "The share of the values that are proved robust, for each budget." }
        }
    }
}
