//! A random emptiness question as an AST, so that a failing case can be shrunk to a small file.

use std::path::Path;

use dhncheck::{Bounds, EngineKind, Workspace};
use dhncheck_core::number::Rational;

use itertools::Itertools;

use super::get_seeds;
use super::query::{EmptinessQuery, SolverResults};
use super::reference::{BoolExpr, NumberExpr};
use super::schema::{TestDatabase, TestSchema};

/// Asks whether some node satisfies `goal` in a database where every node satisfies each of `assumptions`.
#[derive(Clone)]
pub struct TestCase {
    pub seed: u64,
    pub schema: TestSchema,
    pub goal: BoolExpr,
    pub assumptions: Vec<BoolExpr>,
    pub bounds: Bounds,
}

impl TestCase {
    pub fn to_query(&self) -> EmptinessQuery {
        let assumptions =
            self.assumptions.iter().map(|formula| format!("assume forall v0 {{ {formula} }}\n")).join("");
        let text = format!("{}\n{assumptions}accept(v0) = {}\n", self.schema.get_declarations(), self.goal);
        EmptinessQuery { seed: self.seed, schema: self.schema, text, bounds: self.bounds }
    }

    pub fn is_satisfied_by(&self, database: &TestDatabase) -> bool {
        self.goal.evaluate(database, &[0])
            && self
                .assumptions
                .iter()
                .all(|formula| (0..database.size).all(|value| formula.evaluate(database, &[value])))
    }

    /// Whether one of the schema's small databases is a witness.
    pub fn has_small_witness(&self) -> bool {
        let is_small =
            |database: &&TestDatabase| self.bounds.max_size.is_none_or(|limit| database.size <= limit);
        self.schema
            .get_small_databases()
            .iter()
            .filter(is_small)
            .any(|database| self.is_satisfied_by(database) && self.schema.is_in_scope(database, self.bounds))
    }

    /// Searches the small databases for a witness, and runs `solvers`. Those in `complete` must reach a verdict.
    pub fn run_solvers(
        &self,
        solvers: &[Option<EngineKind>],
        complete: &[Option<EngineKind>],
    ) -> Result<SolverResults, String> {
        let mut results = SolverResults { has_witness: self.has_small_witness(), ..SolverResults::default() };
        self.to_query()
            .run(solvers, complete, |database| self.is_satisfied_by(database), &mut results)
            .map(|()| results)
    }

    /// Returns the result of `test`. If that is an error, shrinks the case and panics with the smallest one that fails.
    pub fn check_or_shrink<T>(self, test: impl Fn(&Self) -> Result<T, String>) -> T {
        if get_seeds(0).count() == 1 {
            println!("{:?}\n{}", self.bounds, self.to_query().text);
        }
        let mut failure = match test(&self) {
            Ok(result) => return result,
            Err(message) => (self, message),
        };
        // A subformula that was moved out of its binder does not load.
        let is_loadable =
            |case: &Self| Workspace::new().load_text("query.dhn", &case.to_query().text).is_ok();
        let find_failure = |case: Self| test(&case).err().map(|message| (case, message));
        while let Some(smaller) = failure.0.shrink().into_iter().filter(is_loadable).find_map(find_failure) {
            failure = smaller;
        }
        let (EmptinessQuery { seed, text, bounds, .. }, message) = (failure.0.to_query(), failure.1);
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{seed}.dhn"));
        std::fs::write(&path, format!("# {bounds:?}\n{text}")).unwrap();
        panic!("seed {seed}: {message}\n{bounds:?}\n{text}\nAdd {} to tests/questions.", path.display());
    }

    /// The cases that one shrinking step produces.
    pub fn shrink(&self) -> Vec<Self> {
        let goals = self.goal.shrink().into_iter().map(|goal| Self { goal, ..self.clone() });
        let assumptions = shrink_list(&self.assumptions, 0, BoolExpr::shrink)
            .into_iter()
            .map(|assumptions| Self { assumptions, ..self.clone() });
        assumptions.chain(goals).collect()
    }
}

/// The shrinking candidates of `parts`: each element removed, if more than `min_length` are left, then each element
/// shrunk.
fn shrink_list<T: Clone>(parts: &[T], min_length: usize, shrink: impl Fn(&T) -> Vec<T>) -> Vec<Vec<T>> {
    let replace_at =
        |index: usize, replacement: &[T]| [&parts[..index], replacement, &parts[index + 1..]].concat();
    let shorter = (0..parts.len()).filter(|_| parts.len() > min_length).map(|index| replace_at(index, &[]));
    let changed = parts
        .iter()
        .enumerate()
        .flat_map(|(index, part)| shrink(part).into_iter().map(move |shrunk| replace_at(index, &[shrunk])));
    shorter.chain(changed).collect()
}

impl BoolExpr {
    /// The formulas that one shrinking step produces.
    fn shrink(&self) -> Vec<Self> {
        match self {
            Self::Atom(..) | Self::Equal(..) => Vec::new(),
            Self::Not(inner) => {
                [*inner.clone()].into_iter().chain(inner.shrink().into_iter().map(Self::negated)).collect()
            }
            Self::And(parts) => parts
                .iter()
                .cloned()
                .chain(shrink_list(parts, 0, Self::shrink).into_iter().map(Self::And))
                .collect(),
            Self::Or(parts) => parts
                .iter()
                .cloned()
                .chain(shrink_list(parts, 1, Self::shrink).into_iter().map(Self::Or))
                .collect(),
            Self::Exists(bound, body) => {
                body.shrink().into_iter().map(|body| Self::Exists(bound.clone(), body.into())).collect()
            }
            Self::Compare(a, operator, b) => {
                let operands = shrink_list(&[*a.clone(), *b.clone()], 2, NumberExpr::shrink).into_iter();
                operands
                    .map(|operands| {
                        Self::Compare(operands[0].clone().into(), operator, operands[1].clone().into())
                    })
                    .collect()
            }
        }
    }
}

impl NumberExpr {
    fn shrink(&self) -> Vec<Self> {
        let inner: Vec<_> = match self {
            Self::Constant(value) if value.is_zero() || value.is_one() => return Vec::new(),
            Self::Constant(_) | Self::Feature(..) => Vec::new(),
            Self::Indicator(formula) => formula.shrink().into_iter().map(Self::Indicator).collect(),
            Self::Sum(parts) => shrink_list(parts, 1, Self::shrink).into_iter().map(Self::Sum).collect(),
            Self::Product(parts) => {
                shrink_list(parts, 1, Self::shrink).into_iter().map(Self::Product).collect()
            }
            Self::Apply(name, inner) => [*inner.clone()]
                .into_iter()
                .chain(inner.shrink().into_iter().map(|shrunk| Self::Apply(name, shrunk.into())))
                .collect(),
            Self::Aggregate(name, bound, condition, body) => {
                let build_aggregate =
                    |condition, body: Self| Self::Aggregate(name, bound.clone(), condition, body.into());
                let conditions =
                    condition.shrink().into_iter().map(|shrunk| build_aggregate(shrunk, *body.clone()));
                conditions
                    .chain(body.shrink().into_iter().map(|shrunk| build_aggregate(condition.clone(), shrunk)))
                    .collect()
            }
        };
        [Rational::ZERO, Rational::ONE].map(Self::Constant).into_iter().chain(inner).collect()
    }
}

#[test]
fn shrinking_isolates_the_failing_subformula() {
    let mut generator =
        super::engines::create_generator(0, &[TestSchema::Keyed], 2, super::engines::ALL_AGGREGATES);
    // Only the second conjunct mentions `Q`, which triggers the injected failure.
    let goal = BoolExpr::And(vec![
        generator.generate_formula(0, 2),
        BoolExpr::Atom("Q", vec![0]).negated(),
        generator.generate_formula(0, 2),
    ]);
    let case = TestCase {
        seed: 0,
        schema: TestSchema::Digraph,
        goal,
        assumptions: vec![generator.generate_formula(0, 1)],
        bounds: Bounds::default(),
    };
    let inject_failure = |case: &TestCase| {
        if case.goal.to_string().contains("Q(v0)") { Err("planted".into()) } else { Ok(()) }
    };
    let panic = std::panic::catch_unwind(|| case.check_or_shrink(inject_failure)).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("relation Q(id)\naccept(v0) = Q(v0)\n"));
}
