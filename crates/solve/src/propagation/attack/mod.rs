//! A gradient attack. It never proves anything, and each database that it finds is replayed.
//!
//! Each attempt builds a database that satisfies the logical part of the goal and of the assumptions (`chase`), compiles the
//! remaining comparisons on it (`circuit`), and moves its labels and features along their gradients (`descent`).

mod chase;
mod circuit;
mod descent;
mod evaluation;
mod fanouts;
mod inputs;
mod skeleton;

use dhncheck_bounds::program::Compiler;
use dhncheck_core::budget::AbortReason;
use dhncheck_core::term::Vector;
use fastrand::Rng;

use self::chase::build_skeleton;
use self::circuit::Circuit;
use self::descent::run_descent;
use self::fanouts::Fanouts;
use super::logic::CubeSolver;
use super::preprocess::{Preprocessed, preprocess_problem};
use crate::engine::{Engine, EngineContext, EngineKind, ProblemClass, ProblemProfile, SolveResult};
use crate::witness::Witness;

/// The first attempts have this many steps, since most false properties are easy to refute.
const SHORT_STEP_COUNT: usize = 12;
const SHORT_ATTEMPT_COUNT: usize = 3;
/// Later attempts cycle through these step counts.
const STEP_COUNTS: [usize; 4] = [40, 40, 40, 160];
/// A circuit of up to this many coordinates runs in `f64`, which resolves narrow feasible regions. A larger one runs in `f32`.
const MAX_F64_COORDINATES: usize = 1_500;
/// The attack stops after this many consecutive attempts that fail to build a skeleton.
const MAX_FAILED_ATTEMPTS: usize = 200;

pub(crate) struct AttackEngine;

impl Engine for AttackEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Propagation
    }

    fn is_applicable(&self, profile: &ProblemProfile) -> bool {
        profile.is_network && (profile.problem.has_trained_weights() || profile.problem.has_features())
    }

    fn get_weight(&self, profile: &ProblemProfile) -> u32 {
        match profile.class {
            // Gradients are most useful where there are many inputs.
            ProblemClass::WideModel => 24,
            ProblemClass::Logic => 2,
            _ => 1,
        }
    }

    fn solve(&self, context: EngineContext) -> Result<SolveResult, AbortReason> {
        let mut attack = Attack::new(context, None);
        while attack.failed_attempt_count < MAX_FAILED_ATTEMPTS {
            if let Some(witness) = attack.run_attempt()? {
                return Ok(SolveResult::Sat(witness));
            }
        }
        Ok(SolveResult::Unknown)
    }
}

/// Runs only the first `SHORT_ATTEMPT_COUNT` attempts.
pub fn run_short_attack(context: EngineContext) -> Result<Option<Witness>, AbortReason> {
    let mut attack = Attack::new(context, None);
    (0..SHORT_ATTEMPT_COUNT).find_map(|_| attack.run_attempt().transpose()).transpose()
}

pub struct Attack<'a> {
    context: EngineContext<'a>,
    problem: Preprocessed,
    solver: CubeSolver,
    compiler: Compiler,
    rng: Rng,
    attempt_count: usize,
    failed_attempt_count: usize,
    /// The fanouts of the attempt with the best fitness so far.
    best_fanouts: Fanouts,
    best_fitness: f64,
    /// The highest score of a witness so far.
    pub best_score: f64,
}

impl<'a> Attack<'a> {
    /// If `score` is given, the attack searches for witnesses that maximise it at the root.
    pub fn new(context: EngineContext<'a>, score: Option<Vector>) -> Self {
        let mut problem = preprocess_problem(context.problem, score);
        Self {
            context,
            solver: CubeSolver::new(&mut problem.graph, &problem.assumptions, context.budget),
            problem,
            compiler: Compiler::default(),
            rng: Rng::with_seed(context.seed),
            attempt_count: 0,
            failed_attempt_count: 0,
            best_fanouts: Fanouts::default(),
            best_fitness: f64::NEG_INFINITY,
            best_score: f64::NEG_INFINITY,
        }
    }

    /// Runs one descent on one skeleton. With a score, returns a witness only if it improves on `best_score`.
    pub fn run_attempt(&mut self) -> Result<Option<Witness>, AbortReason> {
        let (mut fanouts, step_count) = match self.attempt_count {
            count @ ..SHORT_ATTEMPT_COUNT => (Fanouts::from_uniform(count), SHORT_STEP_COUNT),
            SHORT_ATTEMPT_COUNT => (Fanouts::from_uniform(4), STEP_COUNTS[0]),
            count => {
                (self.best_fanouts.resample_choices(&mut self.rng), STEP_COUNTS[count % STEP_COUNTS.len()])
            }
        };
        self.context.increment_counter("attacks");
        self.attempt_count += 1;
        self.failed_attempt_count += 1;
        let skeleton = build_skeleton(
            &mut self.problem,
            &mut self.solver,
            &mut fanouts,
            &mut self.rng,
            self.context.budget,
        )?;
        let Some(skeleton) = skeleton else { return Ok(None) };
        self.failed_attempt_count = 0;
        let circuit = Circuit::new(&mut self.problem, &mut self.compiler, &skeleton, self.context.budget)?;
        let descend = if circuit.coordinate_count <= MAX_F64_COORDINATES {
            run_descent::<f64>
        } else {
            run_descent::<f32>
        };
        let Some(candidate) = descend(&circuit, step_count, &mut self.rng, self.context.budget)? else {
            return Ok(None);
        };
        if candidate.fitness > self.best_fitness {
            (self.best_fanouts, self.best_fitness) = (fanouts, candidate.fitness);
        }
        if !candidate.is_feasible || self.problem.score.is_some() && candidate.fitness <= self.best_score {
            return Ok(None);
        }
        for is_rounded in [true, false] {
            let facts = circuit.inputs.build_facts(
                self.problem.graph.schema(),
                &skeleton,
                &candidate.point,
                is_rounded,
            );
            if let Some(witness) = Witness::replay(self.context.problem, facts, self.context.budget)? {
                self.best_score = candidate.fitness;
                return Ok(Some(witness));
            }
        }
        Ok(None)
    }
}
