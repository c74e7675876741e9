//! The functions that a backward pass bounds.

/// A linear function of the coordinates at a singleton site.
#[derive(Clone, Debug)]
pub struct Objective {
    pub site: usize,
    /// Pairs of a coordinate and its weight.
    pub terms: Vec<(usize, f64)>,
}

/// One endpoint of the range of a coordinate at a singleton site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub site: usize,
    pub coordinate: usize,
    pub is_upper: bool,
}

impl Target {
    pub fn list_both_endpoints(site: usize, coordinate: usize) -> [Self; 2] {
        [false, true].map(|is_upper| Self { site, coordinate, is_upper })
    }

    pub(super) fn to_objective(self) -> Objective {
        Objective { site: self.site, terms: vec![(self.coordinate, if self.is_upper { -1.0 } else { 1.0 })] }
    }
}
