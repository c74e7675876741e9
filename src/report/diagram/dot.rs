//! Renders a witness diagram in Graphviz's DOT language.

use maud::html;

use super::{DECISIVE_COLOUR, Edge, Label, WitnessDiagram};

impl WitnessDiagram {
    /// Returns the text of a `.dot` file.
    pub fn to_dot(&self) -> String {
        let mut lines = vec![
            "rankdir=LR".to_owned(),
            "node [fontname=Helvetica, fontsize=11, shape=box, style=rounded]".to_owned(),
            "edge [fontname=Helvetica, fontsize=10]".to_owned(),
        ];
        lines.extend(self.caption.iter().map(|caption| format!("label=\"{caption}\"")));
        for (index, node) in self.nodes.iter().enumerate() {
            let notes =
                node.notes.iter().map(|note| format!("<br/>{}", render_label(note))).collect::<String>();
            let shape = match index {
                0 => ", peripheries=2",
                _ if node.is_fact => ", style=dashed",
                _ => "",
            };
            lines.push(format!(
                "n{index} [label=<{}{notes}>{shape}{}]",
                render_label(&node.name),
                format_stroke_attributes(&node.name)
            ));
        }
        for Edge { endpoints: [from, to], is_directed, label } in &self.edges {
            let arrow = if *is_directed { "" } else { ", dir=none" };
            lines.push(format!(
                "n{from} -> n{to} [label=<{}>{arrow}{}]",
                render_label(label),
                format_stroke_attributes(label)
            ));
        }
        format!("digraph witness {{\n  {}\n}}\n", lines.join("\n  "))
    }
}

/// Escapes backslashes too, because Graphviz expands sequences such as `\N` even in an HTML label.
fn render_label(label: &Label) -> String {
    let text = label.text.replace('\\', "\\\\");
    html! { @if label.is_decisive { font color=(DECISIVE_COLOUR) { b { (text) } } } @else { (text) } }
        .into_string()
}

fn format_stroke_attributes(label: &Label) -> String {
    if label.is_decisive { format!(", color=\"{DECISIVE_COLOUR}\", penwidth=2") } else { String::new() }
}
