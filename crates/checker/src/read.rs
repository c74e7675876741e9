//! Translates the front end's terms to a [`Statement`], node by node.

use dhncheck_core::budget::{AbortReason, Budget};
use dhncheck_core::number::Smooth;
use dhncheck_core::query::Question;
use dhncheck_core::term::{
    Activation, Atom, AtomPredicate, Formula, FormulaNode, Pattern, Term, TermGraph, Vector, VectorNode,
};
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::claim::Claim;
use super::exact::Exact;
use super::range::Range;
use super::statement::{
    BinderId, Case, Form, FormId, Literal, PiecewiseLinear, Predicate, Statement, Symbol,
};

/// A statement, and the mapping from the terms of `graph` to its predicates, forms and binders.
pub struct StatementBuilder<'a> {
    pub graph: &'a TermGraph,
    pub statement: Statement,
    /// All subterms of the question and the assumptions, in post-order.
    pub terms: Vec<Term>,
    literals: FxHashMap<Formula, Literal>,
    coordinates: FxHashMap<Vector, Vec<Form>>,
    /// For each vector that a symbol, a case or a predicate reads, the index of its coordinate 0 in `statement.forms`.
    pub first_form_ids: FxHashMap<Vector, FormId>,
    binders: FxHashMap<Term, BinderId>,
    shapes: IndexSet<Pattern>,
}

impl<'a> StatementBuilder<'a> {
    pub fn new(claim: Claim<'a>, budget: &Budget) -> Result<Self, AbortReason> {
        let Claim { graph, question, assumptions, bounds } = claim;
        let schema = graph.schema().clone();
        let predicates = [Predicate::And(Vec::new())]
            .into_iter()
            .chain(schema.relations().map(Predicate::Label))
            .collect();
        let statement = Statement {
            schema,
            bounds,
            predicates,
            binders: Vec::new(),
            shapes: Vec::new(),
            forms: Vec::new(),
            symbols: Vec::new(),
            goal: Literal::TRUE,
            assumptions: Vec::new(),
            lemmas: Vec::new(),
        };
        let accepts = question.classifiers().into_iter().map(|classifier| classifier.accept);
        let terms = graph.collect_subterms(accepts.chain(assumptions.iter().copied()).map(Term::from));
        let mut builder = Self {
            graph,
            statement,
            terms,
            literals: FxHashMap::default(),
            coordinates: FxHashMap::default(),
            first_form_ids: FxHashMap::default(),
            binders: FxHashMap::default(),
            shapes: IndexSet::default(),
        };
        for term in builder.terms.clone() {
            budget.tick()?;
            match term {
                Term::Formula(formula) => builder.translate_formula(formula),
                Term::Vector(vector) => builder.translate_vector(vector),
            }
        }
        builder.statement.goal = builder.build_goal(question);
        builder.statement.assumptions =
            assumptions.iter().map(|&assumption| builder.get_literal(assumption)).collect();
        builder.statement.lemmas = builder.build_initial_lemmas();
        builder.statement.shapes = builder.shapes.iter().cloned().collect();
        Ok(builder)
    }

    pub fn get_literal(&self, formula: Formula) -> Literal {
        self.literals[&formula.without_negation()].with_polarity(!formula.is_negated())
    }

    fn build_goal(&mut self, question: Question) -> Literal {
        let accepts =
            question.classifiers().iter().map(|classifier| self.get_literal(classifier.accept)).collect_vec();
        let mut conjoin = |a, b| self.statement.define_predicate(Predicate::And(vec![a, b]));
        match question {
            Question::Empty(_) | Question::Nonempty(_) => accepts[0],
            Question::Subsumes(..) => conjoin(!accepts[0], accepts[1]),
            Question::Equivalent(..) => {
                let first_only = conjoin(accepts[0], !accepts[1]);
                let second_only = conjoin(!accepts[0], accepts[1]);
                !conjoin(!first_only, !second_only)
            }
        }
    }

    fn build_initial_lemmas(&mut self) -> Vec<Vec<Literal>> {
        let schema = self.graph.schema();
        let entities = schema.entities().iter().copied().map(Literal::from_label);
        let mut lemmas = entities.clone().combinations(2).collect_vec();
        if !schema.entities().is_empty() {
            lemmas.push(entities.map(|entity| !entity).collect());
        } else if self.statement.bounds.active_domain {
            let column_patterns = schema.relations().flat_map(|relation| {
                let arity = schema[relation].arity();
                let rotate_columns = move |shift| (0..arity).map(move |column| (column + shift) % arity);
                (0..arity).map(move |shift| {
                    Pattern::new(arity, vec![Atom::new(AtomPredicate::Fact(relation), rotate_columns(shift))])
                })
            });
            let active_domain_binder = self.add_binder(&column_patterns.collect_vec());
            lemmas.push(vec![!self.statement.define_predicate(Predicate::AtLeast(1, active_domain_binder))]);
        }
        lemmas
    }

    fn translate_formula(&mut self, formula: Formula) {
        let count_threshold = self.graph.as_at_least(formula);
        let count_threshold = count_threshold
            .and_then(|(count, min_count)| Some((count, u32::try_from(min_count).ok().filter(|&n| n > 0)?)));
        let literal = match (self.graph.get_formula_node(formula), count_threshold) {
            (FormulaNode::True, _) => Literal::TRUE,
            (&FormulaNode::Label(relation), _) => Literal::from_label(relation),
            (FormulaNode::And(parts), _) => self
                .statement
                .define_predicate(Predicate::And(parts.iter().map(|&part| self.get_literal(part)).collect())),
            (FormulaNode::Exists(_), _) => self.define_at_least(1, formula.into()),
            (FormulaNode::Positive(_), Some((count, min_count))) => {
                self.define_at_least(min_count.into(), count.into())
            }
            (&FormulaNode::Positive(number), None) => {
                let form = self.intern_forms(number);
                self.statement.define_predicate(Predicate::Positive(form))
            }
        };
        self.literals.insert(formula, literal);
    }

    fn define_at_least(&mut self, min_count: u64, binder: Term) -> Literal {
        let binder = self.intern_binder(binder);
        self.statement.define_predicate(Predicate::AtLeast(min_count, binder))
    }

    fn translate_vector(&mut self, vector: Vector) {
        let node = self.graph.get_vector_node(vector);
        let width = self.graph.width(vector);
        let forms = (0..width)
            .map(|coordinate| {
                self.build_linear_form(node, coordinate)
                    .unwrap_or_else(|| self.define_symbol(vector, coordinate))
            })
            .collect();
        self.coordinates.insert(vector, forms);
    }

    /// The form of `coordinate` of `node`, or `None` if `node` is not linear in its operands.
    fn build_linear_form(&self, node: &VectorNode, coordinate: usize) -> Option<Form> {
        let get_forms = |vector| &self.coordinates[vector];
        Some(match node {
            VectorNode::Constant(tensor) => {
                Form { constant: (&tensor.get_rational(coordinate)).into(), terms: Vec::new() }
            }
            VectorNode::Concat(parts) => parts.iter().flat_map(get_forms).nth(coordinate)?.clone(),
            VectorNode::IndexSelect(inner, positions) => get_forms(inner)[positions[coordinate]].clone(),
            VectorNode::Linear(matrix, inner) => {
                let weights = (coordinate * matrix.column_count()..)
                    .map(|entry| Exact::from(&matrix.get_rational(entry)));
                Form::combine(get_forms(inner).iter().zip(weights).map(|(form, weight)| (weight, form)))
            }
            VectorNode::Add(a, b) => {
                Form::combine([a, b].map(|part| (Exact::ONE, &get_forms(part)[coordinate])))
            }
            VectorNode::Multiply(a, b) => {
                let orders =
                    [(a, b), (b, a)].map(|(a, b)| (&get_forms(a)[coordinate], &get_forms(b)[coordinate]));
                let (factor, form) = orders.into_iter().find(|(factor, _)| factor.terms.is_empty())?;
                Form::combine([(factor.constant.clone(), form)])
            }
            _ => return None,
        })
    }

    /// Adds a symbol for `coordinate` of the non-linear `vector`, and returns the form that consists of that symbol.
    fn define_symbol(&mut self, vector: Vector, coordinate: usize) -> Form {
        let create_opaque_symbol =
            |low: i8, high: i8| Symbol::Opaque(Range::from_points([low, high].map(Exact::from_integer)));
        let symbol = match self.graph.get_vector_node(vector) {
            &VectorNode::Indicator(formula) => Symbol::Indicator(self.get_literal(formula)),
            &VectorNode::Multiply(a, b) => {
                Symbol::Product(self.intern_forms(a) + coordinate, self.intern_forms(b) + coordinate)
            }
            VectorNode::Aggregate(aggregate) => {
                Symbol::Aggregate(aggregate.operator, self.intern_binder(vector.into()), coordinate)
            }
            VectorNode::Activate(activation, inner) => match &**activation {
                Activation::Leaky(slope) => Symbol::Activation(
                    PiecewiseLinear::Leaky(slope.rational().into()),
                    self.intern_forms(*inner) + coordinate,
                ),
                Activation::Clamp(low, high) => Symbol::Activation(
                    PiecewiseLinear::Clamp(low.rational().into(), high.rational().into()),
                    self.intern_forms(*inner) + coordinate,
                ),
                Activation::Smooth(Smooth::Sigmoid) => create_opaque_symbol(0, 1),
                Activation::Smooth(Smooth::Tanh) => create_opaque_symbol(-1, 1),
                Activation::Smooth(_) => Symbol::Opaque(Range::UNBOUNDED),
            },
            &VectorNode::Feature(feature) => {
                Symbol::Opaque(Range::from_feature(&self.graph.schema()[feature], None))
            }
            _ => Symbol::Opaque(Range::UNBOUNDED),
        };
        self.statement.symbols.push(symbol);
        Form { constant: Exact::ZERO, terms: vec![(self.statement.symbols.len() - 1, Exact::ONE)] }
    }

    /// Appends the coordinates of `vector` to `statement.forms` on first use, and returns the index of coordinate 0.
    fn intern_forms(&mut self, vector: Vector) -> FormId {
        *self.first_form_ids.entry(vector).or_insert_with(|| {
            self.statement.forms.extend_from_slice(&self.coordinates[&vector]);
            self.statement.forms.len() - self.graph.width(vector)
        })
    }

    fn intern_binder(&mut self, term: Term) -> BinderId {
        if !self.binders.contains_key(&term) {
            let binder = self.add_binder(self.graph.get_patterns(term));
            self.binders.insert(term, binder);
        }
        self.binders[&term]
    }

    fn add_binder(&mut self, patterns: &[Pattern]) -> BinderId {
        let translate_pattern = |pattern: &Pattern| {
            let factors = pattern.factors.iter().enumerate();
            let translate_guard =
                |&guard| if guard == Formula::TRUE { Literal::TRUE } else { self.get_literal(guard) };
            Case {
                guards: pattern.guards.iter().map(translate_guard).collect(),
                factors: factors
                    .filter_map(|(variable, &factor)| Some((variable, self.intern_forms(factor?))))
                    .collect(),
                shape: self.shapes.insert_full(pattern.to_shape()).0,
            }
        };
        let cases = patterns.iter().map(translate_pattern).collect();
        self.statement.binders.push(cases);
        self.statement.binders.len() - 1
    }
}
