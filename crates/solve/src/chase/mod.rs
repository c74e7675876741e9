//! The chase: a complete decision procedure for HML and UNFO, at any degree.
//!
//! A satisfiable HML formula has a free model, in which each `exists` that must be true gets a fresh copy of its
//! pattern, a *bag*, attached at one value, its *parent*. `search` builds that model lazily, like a tableau: one SAT
//! call selects a value's type (`types`), each bag propagates requirements to its new values (`bags`), and an
//! unsatisfiable bag yields a learnt clause. `rule_builder` derives how a forbidden pattern can match across a bag, and
//! `node_cache` finds nodes that can be reused.
//!
//! Soundness of `Unsat`: every clause, original or learnt, holds at every value of every database in scope when
//! each variable is interpreted as its formula, and `pigeonhole` uses only such clauses. Each construct outside HML
//! (counts, `!=`, negated facts, arithmetic) is a free variable with only valid consequences, and keys and bounds are
//! dropped, so a refutation covers a superset of the scope. A model of this relaxation may fail its replay.

mod bags;
mod gates;
mod model;
mod node_cache;
mod pigeonhole;
mod requirement;
mod rule_builder;
mod rules;
mod search;
mod types;

use dhncheck_core::budget::AbortReason;
use dhncheck_core::term::ConstructFlags;

pub(super) use self::search::Chase;
use super::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};
use super::features;
use super::simplify::simplify_problem;

pub(crate) struct ChaseEngine;

impl Engine for ChaseEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Chase
    }

    fn is_applicable(&self, _: &ProblemProfile) -> bool {
        true
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        match profile.class {
            // It is complete here. Elsewhere it refutes only a weaker problem.
            ProblemClass::Logic => 16,
            ProblemClass::BoundedDegree => 4,
            ProblemClass::NarrowModel | ProblemClass::Counting => 2,
            ProblemClass::WideModel => 1,
        }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        let (mut graph, goal, mut global_assumptions) = simplify_problem(context.problem, context.budget)?;
        global_assumptions.extend(features::build_cell_constraints(
            &mut graph,
            &[&[goal], &global_assumptions[..]].concat(),
            context.budget,
        ));
        let active_domain = context.problem.build_active_domain_constraint(&mut graph);
        let goal = if graph.uses_any(context.problem.goal, ConstructFlags::COMPARISON) {
            goal
        } else {
            context.problem.split_goal
        };
        match Chase::new(&mut graph, &global_assumptions, active_domain, context.budget)
            .find_model(&mut graph, &[goal])?
        {
            Ok(model) => Ok(model
                .find_witness(context.problem, context.budget)?
                .map_or(SolveResult::Unknown, SolveResult::Sat)),
            Err(_) => Ok(SolveResult::Unsat),
        }
    }
}
