//! Classification metrics of scores against labels.

/// The metrics of one data split.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metrics {
    /// The number of labels.
    pub labels: usize,
    /// The number of wrong verdicts.
    pub errors: usize,
    /// The F1 score of the positive class. `None` if there is no positive label and no positive prediction.
    pub f1: Option<f64>,
    /// The area under the ROC curve, if both classes occur.
    pub auroc: Option<f64>,
}

impl Metrics {
    /// Computes the metrics of (score, label) pairs. A score above zero is a positive prediction.
    pub fn from_scores(mut scored: Vec<(f32, bool)>) -> Self {
        let count = |predicate: fn(bool, bool) -> bool| {
            scored.iter().filter(|(score, label)| predicate(*score > 0.0, *label)).count()
        };
        let true_positives = count(|predicted, label| predicted && label) as f64;
        let errors = count(|predicted, label| predicted != label);
        scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut positive_count = 0.0;
        let mut negative_count = 0.0;
        let mut ordered_pairs = 0.0;
        for tied in scored.chunk_by(|a, b| a.0 == b.0) {
            let tied_positive_count = tied.iter().filter(|(_, label)| *label).count() as f64;
            let tied_negative_count = tied.len() as f64 - tied_positive_count;
            ordered_pairs += tied_positive_count * (negative_count + tied_negative_count / 2.0);
            (positive_count, negative_count) =
                (positive_count + tied_positive_count, negative_count + tied_negative_count);
        }
        let ratio = |numerator: f64, denominator: f64| (denominator > 0.0).then(|| numerator / denominator);
        Self {
            labels: scored.len(),
            errors,
            f1: ratio(2.0 * true_positives, 2.0 * true_positives + errors as f64),
            auroc: ratio(ordered_pairs, positive_count * negative_count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Metrics;

    #[test]
    fn auroc_counts_ties_as_half_and_needs_both_classes() {
        let mixed =
            Metrics::from_scores(vec![(2.0, true), (1.0, false), (-1.0, true), (-1.0, false), (-3.0, false)]);
        assert_eq!(mixed, Metrics { labels: 5, errors: 2, f1: Some(0.5), auroc: Some(4.5 / 6.0) });
        assert_eq!(
            Metrics::from_scores(vec![(-1.0, false)]),
            Metrics { labels: 1, errors: 0, f1: None, auroc: None }
        );
    }
}
