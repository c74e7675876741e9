//! The margin of a class: how far its bounds are from proving it empty.

use crate::tree::{Class, Target};

#[derive(Clone, Copy, Debug)]
pub(super) struct ClassMargin {
    pub value: f64,
    /// The class and the endpoint whose value, negated for an upper endpoint, is the margin.
    pub source: Option<(usize, Target)>,
}

impl ClassMargin {
    const IRREFUTABLE: Self = Self { value: f64::NEG_INFINITY, source: None };
    const EMPTY: Self = Self { value: f64::INFINITY, source: None };
}

/// A class is empty if one of its own comparisons is false, or if all classes of a match that it requires are empty.
pub(super) fn compute_class_margins(classes: &[Class], templates: &[Class]) -> Vec<ClassMargin> {
    let mut margins: Vec<ClassMargin> = Vec::new();
    let compare = |left: &ClassMargin, right: &ClassMargin| left.value.total_cmp(&right.value);
    for (index, (class, template)) in classes.iter().zip(templates).enumerate() {
        let mut candidates = Vec::new();
        if class.bounds.is_empty {
            candidates.push(ClassMargin::EMPTY);
        }
        for comparison in &class.bounds.trainable_comparisons {
            let target = comparison.to_target();
            let range = class.bounds.ranges[target.coordinate];
            let value = if target.is_upper { -range.high } else { range.low };
            candidates
                .push(ClassMargin { value, source: Some((index, target)).filter(|_| value.is_finite()) });
        }
        for (neighbours, count) in class.neighbours.iter().zip(&template.bounds.match_counts) {
            if count.min == 0 {
                continue;
            }
            let required_classes = neighbours.required.iter().map(|requirement| &requirement.classes);
            for children in required_classes.chain([&neighbours.any]) {
                let child_margins = children.iter().map(|&child| margins[child]);
                candidates.push(child_margins.min_by(compare).unwrap_or(ClassMargin::EMPTY));
            }
        }
        margins.push(candidates.into_iter().max_by(compare).unwrap_or(ClassMargin::IRREFUTABLE));
    }
    margins
}
