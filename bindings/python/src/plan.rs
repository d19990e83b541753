//! A plan, to print or to draw.

use layout::backends::svg::SVGWriter;
use layout::gv::{DotParser, GraphBuilder};
use pyo3::prelude::*;

/// More boxes take long to lay out, and are too small to read.
const MAX_DRAWN_LINES: usize = 1500;

/// Everything that a run will do.
#[pyclass(frozen, module = "graphrun")]
pub struct Plan(pub graphrun::Plan);

#[pymethods]
impl Plan {
    fn __repr__(&self) -> String {
        self.0.to_string()
    }

    /// How many steps and barriers it has, and how much memory it takes.
    fn summary(&self) -> String {
        self.0.summary()
    }

    /// As `graphrun plan --format json` prints it.
    fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// For Graphviz.
    fn to_dot(&self) -> String {
        self.0.to_dot()
    }

    /// The picture that a notebook shows. Given none, it shows the text.
    fn _repr_svg_(&self, py: Python) -> Option<String> {
        py.detach(|| {
            let dot =
                Some(self.0.to_dot()).filter(|dot| dot.lines().count() <= MAX_DRAWN_LINES && dot.contains("->"))?;
            let (mut builder, mut svg) = (GraphBuilder::new(), SVGWriter::new());
            // Graphviz reads entities in a label, and this parser does not.
            builder.visit_graph(&DotParser::new(&dot.replace("&amp;", "&")).process().ok()?);
            builder.get().do_it(false, false, false, &mut svg);
            Some(svg.finalize())
        })
    }
}
