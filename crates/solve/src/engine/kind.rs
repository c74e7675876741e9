//! The names of the engines.

/// The name of an engine. `docs/engines.md` describes each.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::IntoStaticStr,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
pub enum EngineKind {
    /// Free models; complete for HML and UNFO
    Chase,
    /// Layer abstractions with branch and bound; for max-DHNs, and for sums and means at bounded degree
    Network,
    /// Bound propagation with branch and bound, and a gradient attack; for networks with many inputs
    Propagation,
    /// SAT on the values near the root; complete for connected questions under --max-degree
    Ball,
    /// Symbolic counts in Z3; complete for sums, means and counts over one-edge patterns
    Counting,
    /// First-order instantiation in Z3; proofs that need keys, != or negated facts
    Instances,
    /// Local search and SAT for witnesses; complete under --max-size
    Finder,
    /// Every database, size after size; for deep networks under a small --max-size or --max-degree
    Enumeration,
    /// The network and ball engines at degree 0, 1, 2, ...; finds the lowest degree with a witness
    Degrees,
    /// Bounds and branching on edits and noise; the one engine under --data, and complete there
    Perturbation,
}
