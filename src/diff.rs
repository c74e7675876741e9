//! Finds values on which two versions of a classifier disagree, with several distinct witnesses in each direction.

use std::time::Duration;

use dhncheck_core::query::{Classifier, Question};
use dhncheck_solve::{self as solve, Answer, Options};
use itertools::Itertools;

use crate::data::Facts;
use crate::error::Result;
use crate::stack::run_with_large_stack;
use crate::term::{Atom, AtomPredicate, Formula, Pattern, TermGraph};
use crate::workspace::Workspace;

/// The timeout of each witness search after the first.
const EXTRA_SEARCH_TIMEOUT: Duration = Duration::from_millis(500);
/// The maximum size of a witness that later searches exclude. A larger witness ends the enumeration.
const MAX_EXCLUDED_WITNESS_SIZE: usize = 10;

/// The differences between two classifiers.
///
/// Each list starts with the answer to the subsumption question for that direction. Any further answers hold additional
/// witnesses, none of which contains an earlier one.
#[derive(Clone, Debug)]
pub struct Diff {
    /// The answers for values that only the old classifier accepts.
    pub lost: Vec<Answer>,
    /// The answers for values that only the new classifier accepts.
    pub gained: Vec<Answer>,
}

impl Workspace {
    /// Compares `old` and `new` in both directions in parallel, and returns up to `max_witnesses` witnesses for each.
    pub fn diff(
        &self,
        old: &Classifier,
        new: &Classifier,
        max_witnesses: usize,
        options: &Options,
    ) -> Result<Diff> {
        let (lost, gained) = std::thread::scope(|scope| {
            let lost = scope.spawn(|| self.enumerate_counterexamples(new, old, max_witnesses, options));
            let gained = self.enumerate_counterexamples(old, new, max_witnesses, options);
            (lost.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), gained)
        });
        Ok(Diff { lost: lost?, gained: gained? })
    }

    fn enumerate_counterexamples(
        &self,
        wider: &Classifier,
        narrower: &Classifier,
        max_witnesses: usize,
        options: &Options,
    ) -> Result<Vec<Answer>> {
        let deadline = options.compute_deadline();
        let mut answers = vec![self.decide(Question::Subsumes(wider, narrower), options)?];
        // The first answer lists the real values on which the two differ.
        if options.data_scope.is_some()
            || answers[0].example.as_ref().is_some_and(|example| example.edits.is_some())
        {
            return Ok(answers);
        }
        // The first pass excludes every homomorphic image of an earlier witness, and the second only injective images.
        for is_injective in [false, true] {
            while answers.len() < max_witnesses {
                let options = options
                    .with_timeout_capped(options.timeout, deadline)
                    .for_optional_search(EXTRA_SEARCH_TIMEOUT);
                let Some(answer) = run_with_large_stack(|| {
                    self.find_distinct_counterexample(&answers, is_injective, [wider, narrower], &options)
                }) else {
                    break;
                };
                answers.push(answer);
            }
        }
        Ok(answers)
    }

    fn find_distinct_counterexample(
        &self,
        previous_answers: &[Answer],
        is_injective: bool,
        [wider, narrower]: [&Classifier; 2],
        options: &Options,
    ) -> Option<Answer> {
        let mut graph = self.graph().clone();
        let mut conjuncts = vec![narrower.accept];
        for answer in previous_answers {
            let facts = Some(answer.example.as_ref()?.database.facts())
                .filter(|facts| facts.size <= MAX_EXCLUDED_WITNESS_SIZE)?;
            conjuncts.push(!build_containment_formula(&mut graph, &facts, is_injective));
        }
        let narrowed = Classifier { accept: graph.and(conjuncts), ..narrower.clone() };
        let found =
            solve::decide(&graph, self.assumptions(), Question::Subsumes(wider, &narrowed), options).ok()?;
        // The class and partial results of `found` describe the restricted question, so they are replaced.
        let class = previous_answers[0].class.clone();
        found.example.is_some().then(|| Answer {
            class,
            partial_result: solve::PartialResult::default(),
            ..found
        })
    }
}

/// Builds a formula that is true of a value if a homomorphism of `facts` maps their root to it. If `is_injective` is
/// true, the homomorphism must be injective.
fn build_containment_formula(graph: &mut TermGraph, facts: &Facts, is_injective: bool) -> Formula {
    let fact_atoms = facts.list.iter().map(|fact| {
        Atom::new(AtomPredicate::Fact(fact.relation), fact.values.iter().map(|&value| value as usize))
    });
    let pairs = (0..facts.size).array_combinations::<2>().filter(|_| is_injective);
    graph.exists(Pattern::new(
        facts.size,
        fact_atoms.chain(pairs.map(|pair| Atom::new(AtomPredicate::NotEqual, pair))).collect(),
    ))
}
