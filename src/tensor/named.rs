//! Tensors by name.

use indexmap::IndexMap;

use super::Tensor;

/// Named tensors in the order they were added: a run's inputs, or its outputs.
///
/// ```
/// use graphrun::{Tensor, Tensors};
/// let mut tensors = Tensors::new().with("x", Tensor::from_f32(&[1], &[2.0])?);
/// tensors.insert("ids", Tensor::from_i32(&[2], &[4, 5])?);
/// assert_eq!(tensors.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["x", "ids"]);
/// assert_eq!(tensors["x"].to_f32(), [2.0]);
/// assert!(tensors.get("y").is_none() && tensors.len() == 2 && !tensors.is_empty());
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensors(IndexMap<String, Tensor>);

impl Tensors {
    /// No tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// These tensors and one more.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, tensor: Tensor) -> Self {
        self.insert(name, tensor);
        self
    }

    /// Adds a tensor, and returns the one that had its name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) -> Option<Tensor> {
        self.0.insert(name.into(), tensor)
    }

    /// The tensor of that name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.get(name)
    }

    /// Each name and tensor, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// How many tensors there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Panics, as a map does, where [`Tensors::get`] would give `None`.
impl std::ops::Index<&str> for Tensors {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        &self.0[name]
    }
}

impl<N: Into<String>> FromIterator<(N, Tensor)> for Tensors {
    fn from_iter<I: IntoIterator<Item = (N, Tensor)>>(tensors: I) -> Self {
        Self(tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect())
    }
}
