//! The validated parameters of one backward pass, as a tree that follows the sites.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::class::{Class, Inequality};
use super::format::{ParameterKind, PassParameters, Side, TermCoordinate};
use super::network::{Coordinate, Network};
use super::terms::TermTable;
use crate::error::{CheckError, require};
use crate::exact::Exact;

#[derive(Default)]
pub struct SiteParameters {
    /// Terms that are added to the objective. The site must represent exactly one node.
    pub objective: Vec<(Coordinate, Exact)>,
    /// By output coordinate, side and operand.
    pub slopes: FxHashMap<(Coordinate, Side, usize), Exact>,
    /// By output coordinate and requirement. Each is in `[0, 1]`.
    pub shares: FxHashMap<(Coordinate, usize), Exact>,
    /// Inequalities that every node of the site satisfies, each with a multiplier that is not negative.
    pub multipliers: Vec<(Rc<Inequality>, Exact)>,
    /// By group and child.
    pub children: FxHashMap<(usize, usize), Self>,
}

pub fn parse_number(float: impl Into<f64>) -> Result<Exact, CheckError> {
    Exact::from_float(float).ok_or(CheckError::Invalid("a number is not finite"))
}

/// Resolves `coordinate`, which `class` must have a range for.
pub fn resolve_coordinate(
    (network, terms): (&Network, &TermTable),
    class: &Class,
    TermCoordinate(term, index): TermCoordinate,
) -> Result<Coordinate, CheckError> {
    let coordinate = network.get_coordinate(terms.get_term(term)?, index)?;
    class.require_operator(coordinate.0).map(|()| coordinate)
}

impl SiteParameters {
    /// Validates `parameters` for a pass from `root`.
    pub fn new(
        definitions: (&Network, &TermTable),
        root: &Class,
        parameters: &PassParameters,
    ) -> Result<Self, CheckError> {
        let mut root_parameters = Self::default();
        for (path, kind, values) in parameters {
            let (class, site) = (root.get_site(path)?, root_parameters.get_site_mut(path));
            for &(coordinate, value) in values {
                site.add_parameter(
                    class,
                    *kind,
                    resolve_coordinate(definitions, class, coordinate)?,
                    parse_number(value)?,
                )?;
            }
        }
        Ok(root_parameters)
    }

    pub fn get_site_mut(&mut self, path: &[(usize, usize)]) -> &mut Self {
        path.iter().fold(self, |site, &edge| site.children.entry(edge).or_default())
    }

    fn add_parameter(
        &mut self,
        class: &Class,
        kind: ParameterKind,
        coordinate: Coordinate,
        value: Exact,
    ) -> Result<(), CheckError> {
        let inequality = match kind {
            ParameterKind::Slope(side, operand) => {
                self.slopes.insert((coordinate, side, operand), value);
                return Ok(());
            }
            ParameterKind::Share(requirement) => {
                require(Exact::ZERO <= value && value <= Exact::ONE, "a share is outside [0, 1]")?;
                self.shares.insert((coordinate, requirement), value);
                return Ok(());
            }
            ParameterKind::RangeMultiplier(side) => {
                let sign = side.to_sign();
                let bound = class.get_range(coordinate).minimise_product(&sign);
                Rc::new(Inequality { terms: vec![(coordinate, sign)], bound })
            }
            ParameterKind::CutMultiplier(id) => Rc::clone(
                class
                    .cuts
                    .get(&id)
                    .ok_or(CheckError::Invalid("a multiplier refers to no cut of its site"))?,
            ),
        };
        require(!value.is_negative(), "a multiplier is negative")?;
        self.multipliers.push((inequality, value));
        Ok(())
    }
}

impl Side {
    /// The weight for which a lower bound on `weight * x` bounds `x` on this side.
    pub(super) fn to_sign(self) -> Exact {
        Exact::from_integer(if self == Self::Lower { 1 } else { -1 })
    }
}
