//! Translates classifiers to logic, networks and SMT-LIB. A translation is exact in its scope, or fails.

use std::path::Path;

use dhncheck_core::query::{Bounds, Classifier};
use dhncheck_grammar::printer::format_weights;
use dhncheck_solve::Options;
use dhncheck_translate::compile::{self, Network, WeightStorage};
use dhncheck_translate::{logic, print, smtlib};

use crate::error::{Error, ErrorKind, Result};
use crate::model_files::SerialisedModel;
use crate::stack::run_with_large_stack;
use crate::term::{AggregateOp, Fragment};
use crate::workspace::Workspace;
pub use dhncheck_translate::Target;

/// A formula compiled to a network.
pub struct CompiledNetwork<'a> {
    workspace: &'a Workspace,
    classifier: &'a Classifier,
    network: Network,
    /// The header comment, the declarations and the assumptions.
    preamble: String,
}

impl Workspace {
    /// Returns a self-contained `.dhn` file of pure logic that is equivalent to `classifier` on every database in
    /// scope.
    ///
    /// If `target` is `None`, the logic is chosen from the classifier's aggregates. Fails if no formula is found within
    /// the timeout and the size limit.
    pub fn to_logic(
        &self,
        classifier: &Classifier,
        target: Option<Target>,
        options: &Options,
    ) -> Result<String> {
        self.require_answerable(&[classifier], options)?;
        let items = run_with_large_stack(|| {
            let mut graph = self.graph().clone();
            let formula =
                logic::translate_to_logic(&mut graph, self.assumptions(), classifier, target, options)?;
            Ok(print::format_file(&mut graph, self.assumptions(), Some((formula, classifier.entity))))
        })?;
        let fragment = validate_generated_text(&items)?;
        let fragment = if target == Some(Target::Arithmetic) { Fragment::ArithmeticHml } else { fragment };
        Ok(format_header(classifier, &fragment.to_string(), options.bounds) + &items)
    }

    /// Returns an SMT-LIB script that is satisfiable if and only if `classifier` accepts some value of a database in
    /// scope. `bounds.max_size` must be set.
    pub fn to_smtlib(&self, classifier: &Classifier, bounds: Bounds) -> Result<String> {
        self.require_answerable(&[classifier], &Options { bounds, ..Options::default() })?;
        let script = run_with_large_stack(|| {
            smtlib::to_smtlib(self.graph(), self.assumptions(), classifier.accept, bounds)
        })?;
        let name = replace_control_characters(&classifier.name);
        let scope = format_scope(bounds);
        Ok(format!("; Satisfiable exactly if {name} accepts a value of some database{scope}.\n{script}"))
    }

    /// Compiles the formula `classifier` to a DHN with positive patterns whose only aggregate is `aggregate`.
    ///
    /// `max_degree` applies only to a mean: the network then needs no comparison, and is equivalent up to that degree.
    pub fn compile<'a>(
        &'a self,
        classifier: &'a Classifier,
        aggregate: AggregateOp,
        max_degree: Option<usize>,
    ) -> Result<CompiledNetwork<'a>> {
        self.require_usable(&[classifier])?;
        let bounds =
            Bounds { max_degree: max_degree.filter(|_| aggregate == AggregateOp::Mean), ..Bounds::default() };
        let (network, declarations) = run_with_large_stack(|| {
            let mut graph = self.graph().clone();
            let network =
                compile::compile_network(&mut graph, classifier.accept, aggregate, bounds.max_degree)?;
            Ok((network, print::format_file(&mut graph, self.assumptions(), None)))
        })?;
        let preamble = format_header(classifier, &format!("a {aggregate}-DHN"), bounds) + &declarations;
        Ok(CompiledNetwork { workspace: self, classifier, network, preamble })
    }
}

impl CompiledNetwork<'_> {
    /// Returns a self-contained `.dhn` file, with the matrices as constants.
    pub fn to_text(&self) -> Result<String> {
        let text = self.preamble.clone() + &self.format_items(WeightStorage::Constants);
        validate_generated_text(&text)?;
        Ok(text)
    }

    /// Builds a `.dhn` file for `path` with `linear` items, and its weights file. Fails if a weight is not exactly
    /// representable in float32.
    pub fn build_files(&self, path: &Path) -> Result<SerialisedModel> {
        let items = self.format_items(WeightStorage::Parameters);
        validate_generated_text(&(self.preamble.clone() + &items))?;
        let weights = compile::encode_weights(&self.network, self.workspace.schema())?;
        let files = SerialisedModel::new(path, weights, |weights_name| {
            Ok(format!("{}{}\n{items}", self.preamble, format_weights(weights_name)))
        })?;
        files.require_not_input(self.workspace)?;
        Ok(files)
    }

    /// Whether gradients reach the weights. A mean over unboundedly many matches needs a comparison, which has no
    /// gradient.
    pub fn is_trainable(&self) -> bool {
        !self.network.uses_comparison()
    }

    fn format_items(&self, storage: WeightStorage) -> String {
        compile::format_network(&self.network, self.workspace.schema(), self.classifier.entity, storage)
    }
}

/// Loads the generated `text` and returns its fragment. Fails if it exceeds a limit, or if the schema shadows a
/// built-in function.
fn validate_generated_text(text: &str) -> Result<Fragment> {
    let mut workspace = Workspace::new();
    let classifier = workspace.load_text("translation.dhn", text).map_err(|error| {
        let message = format!("the result cannot be written as a `.dhn` file: {}", error.message());
        Error::new(ErrorKind::Limit, message)
            .with_help("if a relation has the name of a built-in function, rename it")
    })?;
    Ok(Fragment::from_constructs(workspace.graph().get_properties(classifier.accept).constructs))
}

fn format_header(classifier: &Classifier, language: &str, bounds: Bounds) -> String {
    format!(
        "# {} as {language}, equivalent on every database{}.\n",
        replace_control_characters(&classifier.name),
        format_scope(bounds)
    )
}

fn format_scope(bounds: Bounds) -> String {
    let options = [
        bounds.max_degree.map(|limit| format!("--max-degree {limit}")),
        bounds.max_size.map(|limit| format!("--max-size {limit}")),
        bounds.active_domain.then(|| "--active-domain".to_owned()),
    ];
    let options = options.into_iter().flatten().collect::<Vec<_>>().join(" ");
    if options.is_empty() { options } else { format!(" within {options}") }
}

/// Replaces control characters by spaces, since a newline in `name` would end the comment that contains it.
fn replace_control_characters(name: &str) -> String {
    name.replace(char::is_control, " ")
}
