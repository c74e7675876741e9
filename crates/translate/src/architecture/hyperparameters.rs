//! The hyperparameters of a generated network.

use dhncheck_core::error::{Error, ErrorKind, Result};
use dhncheck_core::limits;
use dhncheck_core::term::AggregateOp;

/// The kind of layer.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::VariantArray,
    strum::IntoStaticStr,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Preset {
    /// Aggregates, over the matches of each pattern, a product with one MLP for each variable
    Dhn,
    /// GIN: an MLP of (1 + eps) times the value's own vector plus the sum of its neighbours'
    Gin,
    /// GraphSAGE: a linear map of the value's own vector and the mean of its neighbours'
    Sage,
    /// GIN over the edges, with the number of matches of each pattern as an input
    GinCounts,
}

/// A family of patterns derived from the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternFamily {
    /// Each relation in each direction.
    Edges,
    /// All connected patterns with at most this many variables, the root included.
    UpTo(usize),
}

/// The hyperparameters of a network.
#[derive(Clone, Debug)]
pub struct Architecture {
    /// The kind of layer.
    pub preset: Preset,
    /// The number of layers.
    pub depth: usize,
    /// The length of every hidden vector.
    pub width: usize,
    /// The aggregate of every layer.
    pub aggregate: AggregateOp,
    /// Patterns derived from the schema.
    pub family: Option<PatternFamily>,
    /// Further patterns, such as `E(x, y) and E(y, z)`, whose root is `x`.
    pub patterns: Vec<String>,
    /// Whether the variables of a match must all differ.
    pub injective: bool,
    /// Whether `layer_norm` follows each layer but the last.
    pub layer_norm: bool,
    /// Hidden layers in the MLP of each variable. Only [`Preset::Dhn`] has such MLPs.
    pub factor_hidden: usize,
    /// Hidden layers in the MLP that ends a layer.
    pub combine_hidden: usize,
    /// Hidden layers in the MLP that gives the score.
    pub output_hidden: usize,
}

impl Architecture {
    /// Returns the defaults for `preset`: two layers of width 32 over the edges.
    pub fn new(preset: Preset) -> Self {
        Self {
            preset,
            depth: 2,
            width: 32,
            aggregate: if preset == Preset::Sage { AggregateOp::Mean } else { AggregateOp::Sum },
            family: Some(PatternFamily::Edges),
            patterns: Vec::new(),
            injective: false,
            layer_norm: false,
            factor_hidden: 1,
            combine_hidden: usize::from(preset != Preset::Sage),
            output_hidden: usize::from(preset == Preset::Dhn),
        }
    }

    pub(super) fn check_sizes(&self) -> Result<()> {
        if self.depth == 0 || self.width == 0 {
            let message = format!(
                "the depth and the width must be at least 1, but are {} and {}",
                self.depth, self.width
            );
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let hidden = self.factor_hidden.max(self.combine_hidden).max(self.output_hidden);
        limits::check_limit(self.depth, 64, "layers")?;
        limits::check_limit(self.width, 4096, "coordinates in a hidden vector")?;
        limits::check_limit(hidden, 16, "hidden layers in an MLP")
    }
}
