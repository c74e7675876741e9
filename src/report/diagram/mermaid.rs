//! Renders a witness diagram in Mermaid, which GitHub and GitLab display inside Markdown.

use itertools::Itertools;

use super::{DECISIVE_COLOUR, Edge, Label, WitnessDiagram};

impl WitnessDiagram {
    /// Returns the text of a `.mmd` file.
    pub fn to_mermaid(&self) -> String {
        let mut lines = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let [open, close] = match index {
                0 => ["(((", ")))"],
                _ if node.is_fact => ["[", "]"],
                _ => ["(", ")"],
            };
            let label = [&node.name].into_iter().chain(&node.notes).map(render_label).join("<br>");
            let class = if node.name.is_decisive { ":::decisive" } else { "" };
            lines.push(format!("n{index}{open}\"{label}\"{close}{class}"));
        }
        for Edge { endpoints: [from, to], is_directed, label } in &self.edges {
            lines.push(format!(
                "n{from} {}|\"{}\"| n{to}",
                if *is_directed { "-->" } else { "---" },
                render_label(label)
            ));
        }
        lines.extend(self.caption.iter().map(|caption| format!("caption>\"{caption}\"]")));
        let stroke = format!("stroke:{DECISIVE_COLOUR},stroke-width:3px");
        lines.push(format!("classDef decisive {stroke}"));
        let decisive_indices = self.edges.iter().positions(|edge| edge.label.is_decisive).join(",");
        lines
            .extend((!decisive_indices.is_empty()).then(|| format!("linkStyle {decisive_indices} {stroke}")));
        format!("flowchart LR\n  {}\n", lines.join("\n  "))
    }
}

/// Escapes punctuation as numeric entities, because Mermaid parses labels as Markdown and HTML.
fn render_label(label: &Label) -> String {
    let escape =
        |c: char| if c.is_ascii_punctuation() && c != ',' { format!("#{};", c as u32) } else { c.into() };
    let text: String = label.text.chars().map(escape).collect();
    if label.is_decisive { format!("<b>{text}</b>") } else { text }
}
