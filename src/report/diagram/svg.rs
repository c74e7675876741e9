//! Renders a witness diagram as SVG, with no external layout program.

use itertools::Itertools;
use maud::{Html, html};

use super::layout::{LINE_HEIGHT, Layout, NodeBox, SELF_LOOP_HEIGHT, measure_width};
use super::{DECISIVE_COLOUR, Edge, Label, Node, WitnessDiagram};

const DEFAULT_COLOUR: &str = "#374151";
/// The spacing of parallel edges at their midpoints.
const PARALLEL_EDGE_SPACING: f64 = 22.0;

type Point = [f64; 2];

/// A cubic Bézier curve: its start point, two control points and end point.
struct Curve([Point; 4]);

impl WitnessDiagram {
    /// Returns the text of a `.svg` file.
    pub fn to_svg(&self) -> String {
        self.render_svg_element().into_string() + "\n"
    }

    pub(in crate::report) fn render_svg_element(&self) -> Html {
        let layout = Layout::new(self);
        let caption = self.caption.as_ref().map(|text| Label { text: text.clone(), is_decisive: false });
        let [width, height] = caption.as_ref().map_or(layout.size, |caption| {
            [layout.size[0].max(measure_width(caption) + LINE_HEIGHT), layout.size[1] + 1.5 * LINE_HEIGHT]
        });
        let [width, height] = [width.ceil(), height.ceil()];
        let sort_endpoints = |edge: &Edge| {
            [edge.endpoints[0].min(edge.endpoints[1]), edge.endpoints[0].max(edge.endpoints[1])]
        };
        let compute_curve = |(index, edge): (usize, &Edge)| {
            let parallel_edges = self
                .edges
                .iter()
                .positions(|other| sort_endpoints(other) == sort_endpoints(edge))
                .collect_vec();
            Curve::from_edge(
                edge,
                &layout,
                parallel_edges.partition_point(|&other| other < index),
                parallel_edges.len(),
            )
        };
        let edges = self.edges.iter().enumerate().map(compute_curve).zip(&self.edges).collect_vec();
        html! {
            svg xmlns="http://www.w3.org/2000/svg" role="img" width=(width) height=(height) viewBox=(format!("0 0 {width} {height}"))
                font-family="monospace" font-size="12" text-anchor="middle" {
                title { "A witness with the root " (self.nodes[0].name.text) }
                rect width=(width) height=(height) fill="#fff" {}
                @for (curve, edge) in &edges { (render_edge(curve, edge)) }
                @for (curve, edge) in &edges { (render_label(&edge.label, curve.compute_midpoint())) }
                @for (index, node) in self.nodes.iter().enumerate() { (render_node(node, layout.node_boxes[index], index == 0)) }
                @if let Some(caption) = &caption { (render_label(caption, [width / 2.0, height - LINE_HEIGHT])) }
            }
        }
    }
}

impl Curve {
    /// Computes the curve of `edge`, which has index `rank` among the `count` edges between its two nodes.
    fn from_edge(edge: &Edge, layout: &Layout, rank: usize, count: usize) -> Self {
        let [from, to] = edge.endpoints.map(|node| layout.node_boxes[node]);
        let shift = rank as f64 - (count - 1) as f64 / 2.0;
        if edge.endpoints[0] == edge.endpoints[1] {
            let [x, y] = [from.centre[0], from.centre[1] - from.half_size[1] - 3.0];
            let loop_height = SELF_LOOP_HEIGHT * 1.2 * (rank + 1) as f64;
            return Self([
                [x - 8.0, y],
                [x - 34.0, y - loop_height],
                [x + 34.0, y - loop_height],
                [x + 8.0, y],
            ]);
        }
        // Each endpoint is on the left (`side` = -1) or right (`side` = 1) border of its node's box.
        let compute_port = |node_box: NodeBox, side: f64, other: NodeBox| {
            let vertical_offset = ((other.centre[1] - node_box.centre[1]) / 8.0 + 8.0 * shift)
                .clamp(4.0 - node_box.half_size[1], node_box.half_size[1] - 4.0);
            [node_box.centre[0] + side * (node_box.half_size[0] + 3.0), node_box.centre[1] + vertical_offset]
        };
        if from.column == to.column {
            let (start, end) = (compute_port(from, 1.0, to), compute_port(to, 1.0, from));
            let horizontal_offset = (layout.column_gap / 4.0
                + (end[1] - start[1]).abs() / 12.0
                + PARALLEL_EDGE_SPACING * rank as f64)
                .min(layout.column_gap * 0.7);
            let x = start[0].max(end[0]) + horizontal_offset;
            return Self([
                start,
                [x, start[1] + PARALLEL_EDGE_SPACING * shift],
                [x, end[1] + PARALLEL_EDGE_SPACING * shift],
                end,
            ]);
        }
        let side = if from.column < to.column { 1.0 } else { -1.0 };
        let (start, end) = (compute_port(from, side, to), compute_port(to, -side, from));
        let compute_control_point = |fraction: f64| {
            [
                start[0] + fraction * (end[0] - start[0]),
                start[1] + fraction * (end[1] - start[1]) + PARALLEL_EDGE_SPACING * shift,
            ]
        };
        Self([start, compute_control_point(1.0 / 3.0), compute_control_point(2.0 / 3.0), end])
    }

    fn compute_midpoint(&self) -> Point {
        let [a, b, c, d] = self.0;
        [0, 1].map(|axis| (a[axis] + 3.0 * (b[axis] + c[axis]) + d[axis]) / 8.0)
    }
}

fn get_colour(label: &Label) -> &'static str {
    if label.is_decisive { DECISIVE_COLOUR } else { DEFAULT_COLOUR }
}

fn get_stroke_width(label: &Label) -> f64 {
    if label.is_decisive { 2.4 } else { 1.2 }
}

fn format_css_class(kind: &str, label: &Label) -> String {
    format!("{kind}{}", if label.is_decisive { " decisive" } else { "" })
}

fn render_edge(curve: &Curve, edge: &Edge) -> Html {
    let [start, first, second, end] = curve.0.map(|[x, y]| format!("{x:.1} {y:.1}"));
    let [.., [x0, y0], [x1, y1]] = curve.0;
    let arrow_transform = format!("translate({end}) rotate({:.0})", (y1 - y0).atan2(x1 - x0).to_degrees());
    html! {
        g class=(format_css_class("edge", &edge.label)) stroke=(get_colour(&edge.label)) {
            path d=(format!("M{start} C{first} {second} {end}")) fill="none" stroke-width=(get_stroke_width(&edge.label)) {}
            @if edge.is_directed { path d="M1 0 L-9 -4 L-9 4 Z" transform=(arrow_transform) fill=(get_colour(&edge.label)) {} }
        }
    }
}

/// Renders `label` centred on `[x, y]`. A white outline keeps it legible on top of an edge.
fn render_label(label: &Label, [x, y]: Point) -> Html {
    html! {
        text x=(x.round()) y=((y + 4.0).round()) fill=(get_colour(label)) font-weight=[label.is_decisive.then_some("bold")]
            stroke="#fff" stroke-width="5" stroke-linejoin="round" paint-order="stroke" { (label.text) }
    }
}

fn render_node(
    node: &Node,
    NodeBox { centre: [x, y], half_size: [half_width, half_height], .. }: NodeBox,
    is_root: bool,
) -> Html {
    let render_border = |inset: f64| {
        let [left, top, width, height] = [
            x - half_width + inset,
            y - half_height + inset,
            2.0 * (half_width - inset),
            2.0 * (half_height - inset),
        ]
        .map(f64::round);
        html! {
            rect x=(left) y=(top) width=(width) height=(height) rx=(if node.is_fact { 0.0 } else { 13.0 - inset })
                fill="#fff" stroke=(get_colour(&node.name)) stroke-width=(get_stroke_width(&node.name))
                stroke-dasharray=[node.is_fact.then_some("4 2")] {}
        }
    };
    let first_line = y - LINE_HEIGHT * node.notes.len() as f64 / 2.0;
    html! {
        g class=(format_css_class(if is_root { "node root" } else { "node" }, &node.name)) {
            (render_border(0.0))
            @if is_root { (render_border(4.0)) }
            @for (row, label) in [&node.name].into_iter().chain(&node.notes).enumerate() {
                (render_label(label, [x, first_line + LINE_HEIGHT * row as f64]))
            }
        }
    }
}
