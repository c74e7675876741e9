//! Layered graph layout: each node's column is its BFS distance from the root.
//!
//! Every edge then stays within a column or joins adjacent columns, so none crosses a third column.

use itertools::Itertools;
use petgraph::graph::{NodeIndex, UnGraph};
use petgraph::visit::{Bfs, Walker};

use super::{Label, Node, WitnessDiagram};

/// The height of a line of text, in pixels.
pub const LINE_HEIGHT: f64 = 16.0;
const CHARACTER_WIDTH: f64 = 7.3;
/// The vertical space above a node for each of its self-loops.
pub const SELF_LOOP_HEIGHT: f64 = 30.0;
const MARGIN: f64 = 16.0;

/// The bounding box of a node.
#[derive(Clone, Copy, Default)]
pub struct NodeBox {
    pub column: usize,
    pub centre: [f64; 2],
    /// Half its width, and half its height.
    pub half_size: [f64; 2],
}

pub struct Layout {
    pub node_boxes: Vec<NodeBox>,
    /// The horizontal space between two columns.
    pub column_gap: f64,
    pub size: [f64; 2],
}

/// Returns the width of `label` in a monospace font. East Asian characters are twice as wide.
pub fn measure_width(label: &Label) -> f64 {
    CHARACTER_WIDTH * unicode_width::UnicodeWidthStr::width(label.text.as_str()) as f64
}

fn compute_half_size(node: &Node) -> [f64; 2] {
    let max_width = node.notes.iter().chain([&node.name]).map(measure_width).fold(LINE_HEIGHT, f64::max);
    [max_width / 2.0 + 11.0, LINE_HEIGHT * (1 + node.notes.len()) as f64 / 2.0 + 8.0]
}

impl Layout {
    pub fn new(diagram: &WitnessDiagram) -> Self {
        let columns = assign_columns(diagram);
        let mut node_boxes = diagram
            .nodes
            .iter()
            .map(|node| NodeBox { half_size: compute_half_size(node), ..NodeBox::default() })
            .collect_vec();
        let column_gap =
            diagram.edges.iter().map(|edge| measure_width(&edge.label)).fold(0.0, f64::max) + 90.0;
        let measure_self_loops = |node: usize| {
            SELF_LOOP_HEIGHT * diagram.edges.iter().filter(|edge| edge.endpoints == [node; 2]).count() as f64
        };
        let slot_heights = (0..node_boxes.len())
            .map(|node| measure_self_loops(node) + 2.0 * (node_boxes[node].half_size[1] + MARGIN))
            .collect_vec();
        let measure_column = |column: &Vec<usize>| column.iter().map(|&node| slot_heights[node]).sum::<f64>();
        // The minimum height leaves space for curved parallel edges if every column is short.
        let height = columns.iter().map(measure_column).fold(6.0 * LINE_HEIGHT, f64::max);
        let mut left = MARGIN;
        for (column_index, column) in columns.iter().enumerate() {
            let half_width = column.iter().map(|&node| node_boxes[node].half_size[0]).fold(0.0, f64::max);
            let padding = (height - measure_column(column)) / column.len() as f64;
            let mut top = padding / 2.0;
            for &node in column {
                let centre = [left + half_width, top + (slot_heights[node] + measure_self_loops(node)) / 2.0];
                node_boxes[node] = NodeBox { column: column_index, centre, ..node_boxes[node] };
                top += slot_heights[node] + padding;
            }
            left += 2.0 * half_width + column_gap;
        }
        let is_in_last_column = |&node: &usize| node_boxes[node].column + 1 == columns.len();
        let has_edge_in_last_column =
            diagram.edges.iter().any(|edge| edge.endpoints.iter().all(is_in_last_column));
        Self {
            size: [
                left + MARGIN - if has_edge_in_last_column { column_gap / 3.0 } else { column_gap },
                height,
            ],
            node_boxes,
            column_gap,
        }
    }
}

/// Returns the nodes of each column, from top to bottom. Components without the root start after the root's last
/// column.
fn assign_columns(diagram: &WitnessDiagram) -> Vec<Vec<usize>> {
    let mut graph = UnGraph::<(), (), usize>::default();
    for _ in &diagram.nodes {
        graph.add_node(());
    }
    // petgraph lists neighbours in reverse insertion order, so the edges are inserted in reverse.
    graph.extend_with_edges(diagram.edges.iter().rev().map(|edge| (edge.endpoints[0], edge.endpoints[1])));
    let mut columns = Vec::<Vec<usize>>::new();
    let mut node_columns = vec![None; diagram.nodes.len()];
    let mut first_column = 0;
    for start in 0..diagram.nodes.len() {
        if node_columns[start].is_some() {
            continue;
        }
        for node in Bfs::new(&graph, NodeIndex::new(start)).iter(&graph) {
            let parent_column = graph.neighbors(node).filter_map(|other| node_columns[other.index()]).min();
            let column = parent_column.map_or(first_column, |parent_column: usize| parent_column + 1);
            columns.resize(columns.len().max(column + 1), Vec::new());
            columns[column].push(node.index());
            node_columns[node.index()] = Some(column);
        }
        if start == 0 {
            first_column = columns.len();
        }
    }
    columns
}
