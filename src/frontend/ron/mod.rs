//! The graph file: text to a syntax tree, the tree to a [`Document`], and that to the typed IR.

mod declare;
mod expr;
mod files;
mod inline;
mod node;
mod order;
mod params;
mod schema;
mod shapes;
pub mod syntax;
mod tensors;
mod unused;
pub mod write;

use indexmap::{IndexMap, IndexSet};

pub use expr::Expr;
pub use files::{Files, Weights};
pub use inline::inline;
pub use schema::Document;

use crate::tensor::DType;

/// What the user has chosen for a graph, beyond its text.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub params: IndexMap<String, Expr>,
    pub files: Files,
    pub float: Option<DType>,
    /// The paths of further tensors to return.
    pub extra_outputs: IndexSet<String>,
}
