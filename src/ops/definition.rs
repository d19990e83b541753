//! An op as a front end sees it: a name, fields, and a rule for the types of its results.

use super::args::Args;
use super::cases::Cases;
use super::{Role, Work};
use crate::error::Result;
use crate::size::Size;
use crate::tensor::DType;

#[derive(Clone, Debug, PartialEq)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<Size>,
}

/// What a type rule makes of a node's fields.
pub struct Typed {
    pub work: Work,
    pub results: Vec<TensorType>,
}

/// A node of one result.
pub fn typed(work: impl Into<Work>, dtype: DType, shape: impl Into<Vec<Size>>) -> Result<Typed> {
    Ok(Typed { work: work.into(), results: vec![TensorType { dtype, shape: shape.into() }] })
}

impl Typed {
    /// The same node with one more result.
    pub fn and(mut self, dtype: DType, shape: impl Into<Vec<Size>>) -> Self {
        self.results.push(TensorType { dtype, shape: shape.into() });
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldKind {
    Tensor,
    TensorOrNumber,
    /// A list of tensors, which all have this role.
    Tensors,
    /// A tensor which, if it is left out, is a state of the node's own that counts the runs.
    RunCount,
    Attribute,
    /// The type to which the first result is converted.
    ResultType,
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: FieldKind,
    /// Whether an operand must be given. The type rule asks for the attributes that it needs.
    pub is_required: bool,
}

pub const DTYPE: Field = Field { name: "dtype", kind: FieldKind::ResultType, is_required: false };

pub const fn tensor(name: Role) -> Field {
    Field { name, kind: FieldKind::Tensor, is_required: true }
}

pub const fn tensor_or_number(name: Role) -> Field {
    Field { kind: FieldKind::TensorOrNumber, ..tensor(name) }
}

pub const fn optional(field: Field) -> Field {
    Field { is_required: false, ..field }
}

pub const fn attribute(name: &'static str) -> Field {
    Field { name, kind: FieldKind::Attribute, is_required: false }
}

#[derive(Clone, Copy, Debug)]
pub struct Definition {
    pub name: &'static str,
    /// Operands come first, and the main one before the others.
    pub fields: &'static [Field],
    /// The names of its results, if it has several.
    pub results: &'static [&'static str],
    pub rule: fn(&Args) -> Result<Typed>,
    pub cases: fn(&mut Cases),
}

/// An op of one result.
pub const fn op(
    name: &'static str,
    fields: &'static [Field],
    rule: fn(&Args) -> Result<Typed>,
    cases: fn(&mut Cases),
) -> Definition {
    Definition { name, fields, results: &[], rule, cases }
}

/// The `N` definitions of `lists`, for a family that is spread over several files.
pub const fn joined<const N: usize>(lists: &[&[Definition]]) -> [Definition; N] {
    let (mut all, mut list, mut start) = ([lists[0][0]; N], 0, 0);
    while list < lists.len() {
        all.split_at_mut(start).1.split_at_mut(lists[list].len()).0.copy_from_slice(lists[list]);
        start += lists[list].len();
        list += 1;
    }
    all
}

impl Definition {
    /// The same op with several results, which have these names.
    pub const fn giving(self, results: &'static [&'static str]) -> Self {
        Self { results, ..self }
    }

    pub fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}
