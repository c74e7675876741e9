//! Propositional reasoning about the formulas at one node, with varisat.
//!
//! Labels, `exists` and comparisons are atoms. Every clause is true of every node of every database in scope.

use dhncheck_core::budget::Budget;
use dhncheck_core::data::Relation;
use dhncheck_core::query::Bounds;
use dhncheck_core::term::{Formula, FormulaNode, Term, TermGraph};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use varisat::{ExtendFormula, Lit, ProofFormat, Solver};

use super::error::CheckError;
use super::sat::DeadlineWriter;

pub struct NodeLogic<'a> {
    pub graph: TermGraph,
    pub bounds: Bounds,
    /// The subformulas that compare a count with a constant, each without its sign.
    pub count_thresholds: Vec<Formula>,
    solver: Solver<'a>,
    /// The SAT variable of each encoded formula. The keys have no negation.
    variables: FxHashMap<Formula, Lit>,
    budget: &'a Budget,
}

impl<'a> NodeLogic<'a> {
    /// Each of `assumptions` is true of every node. Limits on counts are taken from them and from `goal`.
    pub fn new(
        graph: TermGraph,
        goal: Formula,
        assumptions: &[Formula],
        bounds: Bounds,
        budget: &'a Budget,
    ) -> Self {
        let as_count_threshold = |term| match term {
            Term::Formula(formula) => graph.as_at_least(formula).map(|_| formula),
            Term::Vector(_) => None,
        };
        let subterms =
            graph.collect_subterms(assumptions.iter().chain([&goal]).map(|&formula| formula.into()));
        let count_thresholds = subterms.into_iter().filter_map(as_count_threshold).collect();
        let mut solver = Solver::new();
        solver.write_proof(DeadlineWriter(budget), ProofFormat::Varisat);
        let mut logic =
            Self { graph, bounds, count_thresholds, solver, variables: FxHashMap::default(), budget };
        let entities = logic.build_labels(logic.graph.schema().entities().to_vec());
        if !entities.is_empty() {
            logic.add_lemma(&entities.iter().map(|&entity| !entity).collect_vec());
        }
        entities.iter().copied().array_combinations::<2>().for_each(|pair| logic.add_lemma(&pair));
        assumptions.iter().for_each(|&assumption| logic.add_lemma(&[!assumption]));
        logic
    }

    pub fn build_labels(&mut self, relations: Vec<Relation>) -> Vec<Formula> {
        relations.into_iter().map(|relation| self.graph.label(relation)).collect()
    }

    /// Records that no node satisfies all of `formulas`.
    pub fn add_lemma(&mut self, formulas: &[Formula]) {
        let clause = formulas.iter().map(|&formula| !self.encode_formula(formula)).collect_vec();
        self.solver.add_clause(&clause);
    }

    /// Whether it follows from the clauses that no node satisfies all of `formulas`.
    pub fn is_refuted(&mut self, formulas: &[Formula]) -> Result<bool, CheckError> {
        let literals = formulas.iter().map(|&formula| self.encode_formula(formula)).collect_vec();
        self.solver.assume(&literals);
        let is_refuted = matches!(self.solver.solve(), Ok(false));
        self.budget.check()?;
        Ok(is_refuted)
    }

    /// Whether it follows from the clauses that each node that satisfies all `premises` satisfies `conclusion`.
    pub fn is_implied(&mut self, premises: &[Formula], conclusion: Formula) -> Result<bool, CheckError> {
        if conclusion == Formula::TRUE || premises.contains(&conclusion) {
            return Ok(true);
        }
        self.is_refuted(&[premises, &[!conclusion]].concat())
    }

    /// The truth value of `formula` at the nodes that satisfy all `premises`, if the clauses determine it.
    pub fn decide_formula(
        &mut self,
        premises: &[Formula],
        formula: Formula,
    ) -> Result<Option<bool>, CheckError> {
        for truth in [true, false] {
            if self.is_implied(premises, formula.with_polarity(truth))? {
                return Ok(Some(truth));
            }
        }
        Ok(None)
    }

    fn encode_formula(&mut self, formula: Formula) -> Lit {
        let node = formula.without_negation();
        let variable = self.variables.get(&node).copied().unwrap_or_else(|| self.define_variable(node));
        if formula.is_negated() { !variable } else { variable }
    }

    /// Adds the Tseitin clauses of a conjunction, or the column types of an atom.
    fn define_variable(&mut self, node: Formula) -> Lit {
        let variable = self.solver.new_lit();
        self.variables.insert(node, variable);
        let implied_formulas = match self.graph.get_formula_node(node).clone() {
            FormulaNode::True => {
                self.solver.add_clause(&[variable]);
                Vec::new()
            }
            FormulaNode::And(parts) => {
                self.add_lemma(&[&parts[..], &[!node]].concat());
                parts.to_vec()
            }
            FormulaNode::Label(label) => {
                let schema = self.graph.schema();
                let columns = 0..schema[label].arity();
                self.build_labels(
                    columns.flat_map(|column| schema.iter_column_types(label, column)).collect(),
                )
            }
            FormulaNode::Exists(pattern) => {
                // The node itself is a match of a global `exists` whose guard it satisfies.
                if let Some(guard) = pattern.as_global_exists() {
                    self.add_lemma(&[guard, !node]);
                }
                self.build_labels(self.graph.list_column_types(&pattern, 0))
            }
            FormulaNode::Positive(_) => Vec::new(),
        };
        implied_formulas.into_iter().for_each(|implied| self.add_lemma(&[node, !implied]));
        variable
    }
}
