//! The abstract domain: a three-valued Boolean for a formula, and a box for a vector.

use std::rc::Rc;

#[derive(Clone)]
pub enum AbstractValue<N> {
    Bool(Option<bool>),
    Box(Rc<[N]>),
}

impl<N> AbstractValue<N> {
    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(truth) => *truth,
            Self::Box(_) => unreachable!("expected the abstract value of a formula, found a box"),
        }
    }

    pub fn as_box(&self) -> &Rc<[N]> {
        match self {
            Self::Box(numbers) => numbers,
            Self::Bool(_) => unreachable!("expected the abstract value of a vector, found a Boolean"),
        }
    }
}

/// The abstract values of a level's outputs, in the order of `Level::outputs`.
pub type AbstractOutputs<N> = Rc<[AbstractValue<N>]>;
