//! Prunes a plan to the rows that selected result rows depend on.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::{Plan, RowIndex};

impl Plan {
    /// The plan whose result consists of `requested_rows` of this plan's result, in that order. The rows must be
    /// distinct.
    #[must_use]
    pub fn restrict_to_rows(mut self, requested_rows: &[RowIndex]) -> Self {
        let stage_of: Vec<usize> = self.nodes.iter().map(|node| node.stage).collect();
        let mut live_rows = vec![IndexSet::<RowIndex, FxBuildHasher>::default(); self.stages.len()];
        live_rows[stage_of[self.output()]].extend(requested_rows);
        for (index, stage) in self.stages.iter_mut().enumerate().rev() {
            let rows: Vec<RowIndex> = live_rows[index].drain(..).collect();
            stage.row_count = rows.len();
            for &node in &stage.nodes {
                self.nodes[node]
                    .match_tables_mut()
                    .into_iter()
                    .for_each(|table| *table = table.select_rows(&rows));
                for case in self.nodes[node].cases_mut() {
                    for (factor_index, &factor) in case.factors.iter().enumerate() {
                        let live_rows = &mut live_rows[stage_of[factor]];
                        case.match_table
                            .iter_factor_rows_mut(factor_index)
                            .for_each(|row| *row = live_rows.insert_full(*row).0 as RowIndex);
                    }
                }
            }
        }
        self
    }
}
