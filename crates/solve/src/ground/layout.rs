//! The slots of a grounding: which may share a fact, and which are interchangeable.

use std::ops::Range;

use dhncheck_core::budget::{AbortReason, check_size};
use dhncheck_core::data::ElementId;

const MAX_SLOT_COUNT: usize = 2_000;

#[derive(Clone, Copy, PartialEq)]
struct Slot {
    /// Its distance from the root in a ball; 1 for every slot but the root otherwise.
    layer: usize,
    /// In a ball, the first slot of the previous layer that it shares a fact with.
    parent: Option<ElementId>,
}

/// The slots of a grounding. Slot 0 is the root.
pub struct Layout {
    slots: Vec<Slot>,
    /// If slots have no parents, the maximum number that may share a fact with the root. Those have the lowest indices.
    root_degree: Option<usize>,
}

impl Layout {
    const ROOT: Slot = Slot { layer: 0, parent: None };

    /// A layout for every database of at most `size` values.
    pub fn for_size(size: usize, degree: Option<usize>) -> Result<Self, AbortReason> {
        check_size("values in the grounding", size, MAX_SLOT_COUNT)?;
        let others = std::iter::repeat_n(Slot { layer: 1, parent: None }, size - 1);
        Ok(Self { slots: [Self::ROOT].into_iter().chain(others).collect(), root_degree: degree })
    }

    /// A layout for the values within `radius` of the root, as a breadth-first tree. Facts may also connect different
    /// branches.
    pub fn for_ball(degree: usize, radius: usize) -> Result<Self, AbortReason> {
        let mut slots = vec![Self::ROOT];
        let mut parent = 0;
        while let Some(&Slot { layer, .. }) = slots.get(parent).filter(|slot| slot.layer < radius) {
            let child_count = if parent == 0 { degree } else { degree - 1 };
            check_size("values in the ball", slots.len().saturating_add(child_count), MAX_SLOT_COUNT)?;
            slots.extend(std::iter::repeat_n(
                Slot { layer: layer + 1, parent: Some(parent as ElementId) },
                child_count,
            ));
            parent += 1;
        }
        Ok(Self { slots, root_degree: None })
    }

    pub fn slot_range(&self) -> Range<ElementId> {
        0..self.slots.len() as ElementId
    }

    pub fn get_layer(&self, slot: ElementId) -> usize {
        self.slots[slot as usize].layer
    }

    pub fn get_parent(&self, slot: ElementId) -> Option<ElementId> {
        self.slots[slot as usize].parent
    }

    /// Whether two different slots may share a fact.
    pub fn may_be_adjacent(&self, a: ElementId, b: ElementId) -> bool {
        let lower = a.min(b);
        let higher = a.max(b);
        match self.get_parent(higher) {
            Some(parent) => lower >= parent,
            None => lower > 0 || self.root_degree.is_none_or(|degree| higher as usize <= degree),
        }
    }

    /// Whether `slot` is interchangeable with `slot - 1`.
    pub fn is_interchangeable_with_previous(&self, slot: ElementId) -> bool {
        slot > 0 && self.slots[slot as usize] == self.slots[slot as usize - 1]
    }
}
