//! The values of params: declared, set by the user, or bound by the shapes of inputs.

use std::cell::Cell;

use indexmap::IndexMap;

use super::expr::Expr;
use super::order::dependencies_first;
use super::schema::Document;
use crate::error::{Remedy, Result, invalid};
use crate::limits;
use crate::ops::whole;

#[derive(Clone, Copy, Debug)]
pub struct Param {
    pub value: f64,
    /// Whether it follows from the shape of an input, and so may differ in the next run.
    pub is_bound: bool,
}

impl Param {
    pub fn fixed(value: f64) -> Self {
        Self { value, is_bound: false }
    }
}

/// What is left of [`limits::INLINED_BYTES`]. Blocks multiply work, so all of it is counted.
pub struct Fuel(Cell<usize>);

impl Fuel {
    pub fn full() -> Self {
        Self(Cell::new(limits::INLINED_BYTES))
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        let limit = limits::INLINED_BYTES >> 20;
        let exhausted = || invalid!("with its blocks inlined, the graph is larger than the limit of {limit} MiB");
        self.0.set(self.0.get().checked_sub(bytes).ok_or_else(exhausted)?);
        Ok(())
    }
}

/// The params that one body sees: its own, then those of the scope outside it.
pub struct Params<'a> {
    own: IndexMap<&'a str, Param>,
    outer: Option<&'a Params<'a>>,
    fuel: &'a Fuel,
}

impl<'a> Params<'a> {
    /// A scope within this one.
    pub fn inner(&'a self, own: impl IntoIterator<Item = (&'a str, Param)>) -> Self {
        Self { own: own.into_iter().collect(), outer: Some(self), fuel: self.fuel }
    }

    /// The graph's own scope. `shapes` holds the shape of each input that has a tensor.
    pub fn of_graph(
        document: &'a Document,
        settings: &'a IndexMap<String, Expr>,
        shapes: &IndexMap<&str, Vec<usize>>,
        fuel: &'a Fuel,
    ) -> Result<Self> {
        let mut params = Self { own: IndexMap::new(), outer: None, fuel };
        // For a name that inputs can bind, its default if it has one. An input is only checked
        // against a name that is set or computed.
        let default = |name: &str| match document.body.params.get(name) {
            _ if settings.contains_key(name) => None,
            Some(expr) => expr.as_number().map(Some),
            None => Some(None),
        };
        for (input, (tensor, _)) in &document.inputs {
            let given = shapes.get(input.as_str()).filter(|shape| shape.len() == tensor.shape.len());
            for (dimension, &size) in tensor.shape.iter().zip(given.into_iter().flatten()) {
                if let Some(name) = dimension.as_name().filter(|name| default(name).is_some()) {
                    params.own.entry(name).or_insert(Param { value: size as f64, is_bound: true });
                }
            }
        }
        for name in document.inputs.values().flat_map(|(tensor, _)| &tensor.shape).filter_map(Expr::as_name) {
            if let Some(Some(value)) = default(name) {
                params.own.entry(name).or_insert(Param { value, is_bound: true });
            }
        }
        let declared = document.body.params.iter().chain(settings).map(|(name, expr)| (name.as_str(), expr));
        let declared: IndexMap<&str, &Expr> = declared.collect();
        for (input, (tensor, _)) in &document.inputs {
            let is_known = |name: &&str| params.own.contains_key(name) || declared.contains_key(name);
            if let Some(name) = tensor.shape.iter().filter_map(Expr::as_name).find(|name| !is_known(name)) {
                let error = match shapes.get(input.as_str()) {
                    Some(shape) => {
                        invalid!("the input {input:?} has {} axes, but {shape:?} was given", tensor.shape.len())
                    }
                    None => invalid!("the input {input:?} was not given, so its dimension {name:?} has no value")
                        .remedied_by(Remedy::SetParam(name.to_owned())),
                };
                return Err(error.at(tensor.name.span));
            }
        }
        params.declare(declared)?;
        Ok(params)
    }

    /// Evaluates those of `declared` that have no value in this scope yet.
    pub fn declare(&mut self, declared: impl IntoIterator<Item = (&'a str, &'a Expr)>) -> Result<()> {
        let open: IndexMap<&str, &Expr> =
            declared.into_iter().filter(|(name, _)| !self.own.contains_key(name)).collect();
        let names: Vec<&str> = open.keys().copied().collect();
        // In a block, a param that mentions itself means the graph's param of that name.
        let is_inner = self.outer.is_some();
        let uses = |param: usize| {
            let used = open[param].names().filter_map(|name| open.get_index_of(name));
            used.filter(move |&used| !(is_inner && used == param))
        };
        for param in dependencies_first(open.len(), uses, "params", |param| (names[param], open[param].span))? {
            self.fuel.spend(32 + names[param].len())?;
            let value = self.evaluate(open[param])?;
            self.own.insert(names[param], value);
        }
        Ok(())
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        self.fuel.spend(bytes)
    }

    pub fn get(&self, name: &str) -> Option<Param> {
        self.own.get(name).copied().or_else(|| self.outer?.get(name))
    }

    pub fn evaluate(&self, expr: &Expr) -> Result<Param> {
        self.fuel.spend(expr.size())?;
        let mut is_bound = false;
        let value = expr.evaluate(|name| {
            let scopes = || std::iter::successors(Some(self), |scope| scope.outer);
            let known = || scopes().flat_map(|scope| scope.own.keys().copied());
            let param =
                self.get(name).ok_or_else(|| invalid!("there is no param named {name:?}").suggest(name, known()))?;
            is_bound |= param.is_bound;
            Ok(param.value)
        })?;
        Ok(Param { value, is_bound })
    }

    pub fn number(&self, expr: &Expr) -> Result<f64> {
        self.evaluate(expr).map(|param| param.value)
    }

    /// A whole number that is not negative; `what` names it in the error.
    pub fn count(&self, expr: &Expr, what: &str) -> Result<usize> {
        let value = self.number(expr)?;
        let count = whole(value).and_then(|count| usize::try_from(count).ok());
        count.ok_or_else(|| invalid!("{what} must be a whole number from 0 to 2^53, and this is {value}").at(expr.span))
    }
}
