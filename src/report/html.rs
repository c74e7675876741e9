//! Renders a summary as a self-contained HTML page with no scripts.

use maud::{DOCTYPE, Html, html};

use super::curve::render_curve;
use super::diagram::WitnessDiagram;
use super::format::sanitise_text;
use super::{Entry, Outcome, Report, Summary, Witness};

impl Summary {
    /// Renders the page: each verdict, with its scope and a diagram of its witness.
    pub fn to_html(&self, title: &str) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (self.verdict) ": " (title) }
                    style { (Html::from_already_escaped(include_str!("page.css").into())) }
                }
                body {
                    header {
                        h1 { (render_badge(self.verdict)) (title) }
                        p.tally { (self.verdict_counts) (format!(", in {:.2} s", self.seconds)) }
                    }
                    main { @for entry in self.iter_by_severity() { (render_entry(entry, self.checks.len() == 1)) } }
                    footer { "dhncheck " (env!("CARGO_PKG_VERSION")) }
                }
            }
        };
        sanitise_text(&page.into_string()) + "\n"
    }
}

fn render_badge(verdict: Outcome) -> Html {
    html! { span.badge.(verdict) { (verdict) } }
}

fn render_entry(entry: &Entry, is_only_check: bool) -> Html {
    let report = &entry.report;
    let is_open = is_only_check || report.verdict != Outcome::Holds || !report.warnings.is_empty();
    html! {
        details.check.(report.verdict) open[is_open] {
            summary {
                (render_badge(report.verdict))
                span.name { (entry.format_title()) }
                span.aside {
                    @if report.fragment.is_some() { (report.scope.describe_briefly()) "; " }
                    (entry.format_time())
                }
            }
            @if let Some(diagnostic) = &report.error {
                pre { (diagnostic.text) }
            } @else {
                p.meaning { (report.get_description()) }
                @if let Some(robustness) = report.robustness.as_ref().filter(|robustness| !robustness.curve.is_empty()) {
                    (render_curve(robustness, report.scope.data.as_ref().is_some_and(|data| data.has_edits())))
                }
                @if let Some(witness) = &report.witness { (render_witness(report, witness)) }
                dl {
                    @for (name, value) in report.list_fields() { dt { (name) } dd.(name) { (value) } }
                    @if let Some(file) = &entry.witness_file { dt { "kept in" } dd { (file) } }
                }
            }
        }
    }
}

fn render_witness(report: &Report, witness: &Witness) -> Html {
    html! {
        div.witness {
            figure {
                div.drawing { (WitnessDiagram::new(witness).render_svg_element()) }
                figcaption {
                    (witness.describe_size()) ". The root has a double ring"
                    @if witness.has_changes() { ", and the changes are " b { "bold and orange" } }
                    @else if !witness.decisive.is_empty() { ", and the decisive match is " b { "bold and orange" } }
                    "."
                }
            }
            pre { (witness.list_details(report.scope.data.is_some()).join("\n")) }
        }
        dl {
            @for output in &report.root_outputs { dt { "at " (witness.root) } dd { code { (output.file) } " " (output.describe_output()) } }
        }
        @for caveat in witness.list_caveats() { p { (caveat) } }
    }
}
