//! The graph file: text to a syntax tree, the tree to a [`Document`], and that to the typed IR.

mod asserts;
mod choice;
mod declare;
mod describe;
mod export;
mod expr;
mod files;
mod inline;
mod metadata;
mod must_read;
mod node;
mod operand;
mod params;
mod schema;
mod shapes;
mod sources;
pub mod syntax;
mod template;
mod tensors;
mod unused;
mod weight;
pub mod write;

use indexmap::{IndexMap, IndexSet};

pub use describe::describe;
pub use export::export;
pub use expr::Expr;
pub use files::{Files, Weights};
pub use inline::inline;
pub use metadata::ParamDecl;
pub use schema::{Document, Loader};

use crate::tensor::DType;

/// What the user has chosen for a graph, beyond its text.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub params: IndexMap<String, ParamDecl>,
    pub files: Files,
    pub float: Option<DType>,
    /// The paths of further tensors to return.
    pub extra_outputs: IndexSet<String>,
}
