//! Finds the row of the decidability table for a problem, and the construct responsible. See `docs/decidability.md`.

mod classification;
mod growth;
mod numerics;

use dhncheck_core::error::SourceSpan;
use dhncheck_core::term::{ConstructFlags, Formula, Fragment, Term, TermGraph, VectorNode};
use dhncheck_perturb::{DataScope, Perturbation};

use self::classification::Obstacle;
pub use self::classification::{Classification, Decidability};
use self::growth::find_counting_obstacle;
use super::features::{PredicateAbstraction, find_nonlinearity};
use super::locality::{bound_witness_size, is_universal};
use super::problem::Problem;

/// The degree from which a grid, and with it any tiling problem, fits in a database.
const GRID_DEGREE: usize = 4;

const BOUNDED_CARDINALITY: &str =
    "keys and assumptions limit the matches of every pattern, so a witness has bounded size";

/// `assumption_span` maps a formula of `problem.global_assumptions` to the source span of its `assume`.
pub(super) fn classify_problem(
    problem: &Problem,
    assumption_span: impl Fn(Formula) -> Option<SourceSpan>,
) -> Classification {
    let Some(abstraction) = PredicateAbstraction::new(problem) else {
        return numerics::adjust_for_numerics(problem, classify_structure(problem, assumption_span));
    };
    let find_original =
        |formula| problem.iter_formulas().zip(&abstraction.formulas).find(|pair| *pair.1 == formula);
    numerics::adjust_for_numerics(
        &abstraction.problem,
        classify_structure(&abstraction.problem, |formula| assumption_span(find_original(formula)?.0)),
    )
}

/// Classifies the question whether `goal` has a witness in a data scope. `assumptions` are closed formulas.
pub fn classify_data_scope(
    graph: &TermGraph,
    goal: Formula,
    assumptions: &[Formula],
    scope: &DataScope,
) -> Classification {
    let formulas = assumptions.iter().copied().chain([goal]);
    let constructs = graph.merge_properties(formulas.clone()).constructs;
    let Perturbation { noise, insertable, .. } = &scope.perturbation;
    let has_free_features =
        !noise.is_empty() || insertable.iter().any(|&relation| graph.schema()[relation].is_entity);
    let obstacle = match find_nonlinearity(graph, formulas.map(Term::from)).filter(|_| has_free_features) {
        None if constructs.contains(ConstructFlags::IRRATIONAL) => {
            Some("possible ties between irrational numbers")
        }
        nonlinearity => nonlinearity,
    };
    Classification {
        fragment: Fragment::from_constructs(constructs),
        decidability: if obstacle.is_some() { Decidability::Open } else { Decidability::Decidable },
        cause: obstacle
            .unwrap_or("there are finitely many sets of edits, and the model is piecewise linear")
            .into(),
        span: None,
        suggested_option: None,
    }
}

/// Classifies `problem`, ignoring numeric features and equality tests on irrational numbers.
fn classify_structure(
    problem: &Problem,
    assumption_span: impl Fn(Formula) -> Option<SourceSpan>,
) -> Classification {
    let Problem { graph, bounds, .. } = problem;
    let constructs = graph.merge_properties(problem.iter_formulas()).constructs;
    let relations = std::cell::LazyCell::new(|| problem.collect_relations());
    let key = graph.schema().iter_keyed_relations().find(|keyed| relations.contains(keyed));
    let key = key
        .map(|relation| &graph.schema()[relation])
        .map(|declaration| (format!("the key of `{}`", declaration.name), Some(declaration.span.clone())));
    let locality_obstacle = find_disconnected_pattern(problem).or_else(|| {
        let formula = problem.global_assumptions.iter().find(|&&formula| !is_universal(graph, formula))?;
        Some(("an assumption that is not universal".into(), assumption_span(*formula)))
    });
    let suggested_option = if locality_obstacle.is_none() { "--max-degree" } else { "--max-size" };

    let decidable = |reason: &str| (Decidability::Decidable, (reason.to_owned(), None));
    let (decidability, (cause, span)) = match (bounds.max_size, bounds.max_degree, locality_obstacle) {
        (Some(_), ..) => decidable("there are finitely many databases of bounded size"),
        (_, Some(_), None) => decidable("a connected question at bounded degree sees a ball of bounded size"),
        (_, Some(GRID_DEGREE..), Some(obstacle)) => (Decidability::Undecidable, obstacle),
        (_, Some(_), Some(obstacle)) => (Decidability::Open, obstacle),
        _ if !constructs.intersects(ConstructFlags::COUNTING) && key.is_none() => {
            decidable("max-DHNs and HML have the finite model property")
        }
        (_, None, locality_obstacle) => match locality_obstacle.or_else(|| find_counting_obstacle(problem)) {
            None => decidable("counts over one-edge patterns have finite tree models"),
            Some(_) if bound_witness_size(problem).is_some() => decidable(BOUNDED_CARDINALITY),
            Some((other_cause, _)) => {
                let undecidable_construct =
                    [ConstructFlags::SUM, ConstructFlags::INEQUALITY, ConstructFlags::NEGATED_FACT]
                        .into_iter()
                        .find_map(|construct| find_first_use(problem, construct));
                let (decidability, (construct, span)) = match undecidable_construct.or(key) {
                    Some(obstacle) => (Decidability::Undecidable, obstacle),
                    None => (
                        Decidability::Open,
                        find_first_use(problem, ConstructFlags::MEAN).unwrap_or_default(),
                    ),
                };
                (decidability, (format!("{construct}, together with {other_cause}"), span))
            }
        },
    };
    let suggested_option = (decidability != Decidability::Decidable).then_some(suggested_option);
    Classification {
        fragment: Fragment::from_constructs(constructs),
        decidability,
        cause,
        span,
        suggested_option,
    }
}

fn find_disconnected_pattern(problem: &Problem) -> Option<Obstacle> {
    let graph = &problem.graph;
    (!graph.is_connected(problem.goal)).then(|| {
        let is_disconnected = |term: &Term| {
            graph.get_patterns(*term).iter().any(|pattern| pattern.compute_root_distances().contains(&None))
        };
        let binder = graph.collect_subterms([problem.goal.into()]).into_iter().find(is_disconnected);
        (
            "a pattern that is not connected".into(),
            binder.and_then(|binder| graph.get_source_span(binder)).cloned(),
        )
    })
}

/// The first binder that introduces `construct`, preferring one that has a source span, and then one whose pattern is
/// not of size 2.
fn find_first_use(problem: &Problem, construct: ConstructFlags) -> Option<Obstacle> {
    let graph = &problem.graph;
    let introduces_construct = |term: &Term| {
        let operator_construct = match term {
            Term::Vector(vector) if let VectorNode::Aggregate(aggregate) = graph.get_vector_node(*vector) => {
                aggregate.operator.to_construct()
            }
            _ => ConstructFlags::empty(),
        };
        graph.uses_any(*term, construct)
            && graph
                .get_patterns(*term)
                .iter()
                .any(|pattern| (pattern.collect_constructs() | operator_construct).contains(construct))
    };
    let binders = graph
        .collect_subterms(problem.iter_formulas().map(Term::from))
        .into_iter()
        .filter(introduces_construct);
    let binder = binders.min_by_key(|&binder| {
        (graph.get_source_span(binder).is_none(), graph.get_patterns(binder)[0].variable_count() == 2)
    })?;
    let name = match construct {
        ConstructFlags::SUM => "a count or sum",
        ConstructFlags::MEAN => "a mean or ratio",
        ConstructFlags::INEQUALITY => "`!=` in a pattern",
        _ => "a negated fact in a pattern",
    };
    Some((name.into(), graph.get_source_span(binder).cloned()))
}
