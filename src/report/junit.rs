//! A summary as JUnit XML, which GitLab, Jenkins and most other CI servers show.

use maud::{Html, html};

use super::format::sanitise_text;
use super::{Entry, Outcome, Summary};

impl Summary {
    /// Renders JUnit XML. `unknown` is an error and not a skipped test, so that no CI server counts it as passing.
    pub fn to_junit(&self) -> String {
        let tests = self.checks.len();
        let failures = self.verdict_counts.fails;
        let errors = self.verdict_counts.error + self.verdict_counts.unknown;
        let time = format!("{:.3}", self.seconds);
        let document = html! {
            (Html::from_already_escaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".into()))
            testsuites name="dhncheck" tests=(tests) failures=(failures) errors=(errors) time=(time) {
                testsuite name="dhncheck" tests=(tests) failures=(failures) errors=(errors) skipped="0" time=(time) {
                    "\n" @for entry in &self.checks { (render_test_case(entry)) "\n" }
                }
            }
            "\n"
        };
        sanitise_text(&document.into_string())
    }
}

fn render_test_case(entry: &Entry) -> Html {
    let verdict = entry.report.verdict;
    let message = &entry.report.summary;
    let details = entry.format_details();
    let file = entry.source.as_ref().map(|source| &source.file);
    html! {
        testcase name=(entry.format_title()) classname="dhncheck" file=[file] time=(format!("{:.3}", entry.get_elapsed_seconds())) {
            @match verdict {
                Outcome::Holds => system-out { @if entry.cached { "cached\n" } (details) },
                Outcome::Fails => failure type=(verdict) message=(message) { (details) },
                Outcome::Unknown | Outcome::Error => error type=(verdict) message=(message) { (details) },
            }
        }
    }
}
