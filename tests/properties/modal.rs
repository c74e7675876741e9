//! Compares the chase with a simple tableau on deep modal formulas, whose models are too large to enumerate.

use std::collections::BTreeSet;
use std::fmt;

use dhncheck::{EngineKind, Options, Question, Verdict, Workspace};
use fastrand::Rng;
use itertools::Itertools;

use super::engines::check_seeds;

/// A formula in negation normal form.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Modal {
    Label(u8, bool),
    And(Box<[Modal; 2]>),
    /// The `u8` selects the relation `R0` or `R1`.
    Forall(u8, Box<Modal>),
    Exists(u8, Box<Modal>),
    /// Sorts last, so that the tableau branches only after it has expanded every conjunction.
    Or(Box<[Modal; 2]>),
}

impl Modal {
    fn generate(rng: &mut Rng, depth: usize) -> Self {
        let relation = rng.u8(..4) / 3;
        match rng.u8(..10) {
            0..2 => Self::Or([(); 2].map(|()| Self::generate(rng, depth)).into()),
            2 => Self::And([(); 2].map(|()| Self::generate(rng, depth)).into()),
            3..7 if depth > 0 => Self::Forall(relation, Self::generate(rng, depth - 1).into()),
            7..9 if depth > 0 => Self::Exists(relation, Self::generate(rng, depth - 1).into()),
            _ => Self::Label(rng.u8(..3), rng.bool()),
        }
    }
}

fn is_satisfiable(mut formulas: BTreeSet<&Modal>) -> bool {
    let compound = formulas.iter().copied().find(|f| matches!(f, Modal::And(_) | Modal::Or(_)));
    if let Some(compound) = compound {
        formulas.remove(compound);
    }
    let is_satisfiable_with =
        |extra_formulas: &[Modal]| is_satisfiable(formulas.iter().copied().chain(extra_formulas).collect());
    let is_locally_satisfiable = |formula: &&Modal| match formula {
        &&Modal::Label(label, holds) => !formulas.contains(&Modal::Label(label, !holds)),
        Modal::Exists(relation, inner) => {
            let inherited = formulas.iter().filter_map(|other| match other {
                Modal::Forall(other_relation, inner) if other_relation == relation => Some(&**inner),
                _ => None,
            });
            is_satisfiable(inherited.chain([&**inner]).collect())
        }
        _ => true,
    };
    match compound {
        Some(Modal::And(parts)) => is_satisfiable_with(&parts[..]),
        Some(Modal::Or(parts)) => {
            formulas.iter().all(is_locally_satisfiable) && parts.chunks(1).any(is_satisfiable_with)
        }
        _ => formulas.iter().all(is_locally_satisfiable),
    }
}

/// Displays a formula with the given free variable. Nested binders alternate between `x` and `y`.
struct DisplayWithVariable<'a>(&'a Modal, char);

impl fmt::Display for DisplayWithVariable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (x, y) = (self.1, if self.1 == 'x' { 'y' } else { 'x' });
        match self.0 {
            Modal::Label(label, holds) => write!(f, "{}P{label}({x})", if *holds { "" } else { "not " }),
            Modal::And(parts) => {
                write!(f, "({} and {})", DisplayWithVariable(&parts[0], x), DisplayWithVariable(&parts[1], x))
            }
            Modal::Or(parts) => {
                write!(f, "({} or {})", DisplayWithVariable(&parts[0], x), DisplayWithVariable(&parts[1], x))
            }
            Modal::Forall(r, inner) => {
                write!(f, "forall {y} where R{r}({x}, {y}) {{ {} }}", DisplayWithVariable(inner, y))
            }
            Modal::Exists(r, inner) => {
                write!(f, "exists {y} where R{r}({x}, {y}) {{ {} }}", DisplayWithVariable(inner, y))
            }
        }
    }
}

fn decide_with_chase(text: &str) -> Verdict {
    let mut workspace = Workspace::new();
    let classifier = workspace.load_text("query.dhn", text).unwrap();
    let options = Options { engine: Some(EngineKind::Chase), ..Options::default() };
    workspace.decide(Question::Empty(&classifier), &options).unwrap().verdict
}

#[test]
fn chase_agrees_with_tableau() {
    let schema = "relation R0(a, b) relation R1(a, b) relation P0(id) relation P1(id) relation P2(id)";
    check_seeds(600, |seed| {
        // Conjuncts are added until the formula is unsatisfiable. For half of the seeds, the last two are then removed.
        let (mut rng, mut parts) = (Rng::with_seed(seed), Vec::new());
        while parts.len() < 20 && is_satisfiable(parts.iter().collect()) {
            parts.push(Modal::Or([(); 2].map(|()| Modal::generate(&mut rng, 1 + seed as usize % 4)).into()));
            parts.push(Modal::Exists(0, Modal::generate(&mut rng, seed as usize % 4).into()));
        }
        parts.truncate(parts.len() - 2 * usize::from(parts.len() > 2 && rng.bool()));
        let text = format!(
            "{schema}\naccept(x) = {}",
            parts.iter().map(|part| DisplayWithVariable(part, 'x')).join("\n and ")
        );
        let verdict = decide_with_chase(&text);
        let expected = if is_satisfiable(parts.iter().collect()) { Verdict::Fails } else { Verdict::Holds };
        assert_eq!(verdict, expected, "seed {seed}\n{text}");
        verdict == Verdict::Holds
    });
}

/// Colours 16 nodes with 15 colours. That is unsatisfiable on the complete graph, and satisfiable with one edge
/// removed.
#[test]
fn chase_decides_pigeonhole_colouring() {
    let (nodes, colours) = (0..16, 0..15);
    for (missing_edge, expected) in [([0, 0], Verdict::Holds), ([3, 7], Verdict::Fails)] {
        let pairs = nodes.clone().cartesian_product(colours.clone());
        let schema = pairs.map(|(node, colour)| format!("relation C{node}_{colour}(id)\n")).join("");
        let colour_clauses = nodes
            .clone()
            .map(|node| colours.clone().map(|colour| format!("C{node}_{colour}(x)")).join(" or "));
        let edges = nodes
            .clone()
            .array_combinations()
            .filter(|&pair| pair != missing_edge)
            .cartesian_product(colours.clone());
        let conflict_clauses =
            edges.map(|([a, b], colour)| format!("C{a}_{colour}(x) -> not C{b}_{colour}(x)"));
        let text =
            format!("{schema}accept(x) = ({})", colour_clauses.chain(conflict_clauses).join(") and ("));
        assert_eq!(decide_with_chase(&text), expected);
    }
}
