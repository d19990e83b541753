//! The values of params: declared, set by the user, or bound by the shapes of inputs.

use std::cell::Cell;

use indexmap::IndexMap;

use super::expr::Expr;
use super::metadata::ParamDecl;
use super::order::dependencies_first;
use super::schema::Document;
use super::sources::Sources;
use crate::error::{Error, Remedy, Result, invalid};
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

/// What decides the params of a file, beyond its text.
pub struct Choices<'a, 's> {
    /// What the user has set, for the graph itself.
    pub set: Option<&'a IndexMap<String, ParamDecl>>,
    /// What the call gives, for a called file.
    pub passed: IndexMap<&'a str, Param>,
    /// The shape of each input that has a tensor.
    pub shapes: &'s IndexMap<&'s str, Vec<usize>>,
}

type Declared<'a> = IndexMap<&'a str, &'a ParamDecl>;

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

    /// A file's own scope, with every param worked out.
    pub fn of_file(sources: &Sources<'a>, choices: Choices<'a, '_>, fuel: &'a Fuel) -> Result<Self> {
        let (mut params, declared) = Self::bound(sources.document, &choices, fuel);
        for (input, (tensor, _)) in &sources.document.inputs {
            let is_known = |name: &&str| params.own.contains_key(name) || declared.contains_key(name);
            let Some(name) = tensor.shape.iter().filter_map(Expr::as_name).find(|name| !is_known(name)) else {
                continue;
            };
            let open = invalid!("the input {input:?} was not given, so its dimension {name:?} has no value");
            let error = match choices.shapes.get(input.as_str()) {
                Some(shape) => invalid!("the input {input:?} has {} axes, but {shape:?} was given", tensor.shape.len()),
                None if sources.is_called() => open.help(format!("give the call that input, or {name:?} as a param")),
                None => open.remedied_by(Remedy::SetParam(name.to_owned())),
            };
            return Err(error.at(tensor.name.span));
        }
        params.declare(declared, sources)?;
        Ok(params)
    }

    /// The same scope, without the params that cannot be worked out.
    pub fn known_of_file(sources: &Sources<'a>, choices: Choices<'a, '_>, fuel: &'a Fuel) -> Self {
        let (mut params, declared) = Self::bound(sources.document, &choices, fuel);
        for (name, param) in params.in_order(declared).unwrap_or_default() {
            if param.names().all(|used| params.get(used).is_some())
                && let Ok(value) = params.value_of(name, param, sources)
            {
                params.own.insert(name, value);
            }
        }
        params
    }

    /// A file's scope with its named dimensions bound, and the params that are still to be worked out.
    fn bound(document: &'a Document, choices: &Choices<'a, '_>, fuel: &'a Fuel) -> (Self, Declared<'a>) {
        let mut params = Self { own: choices.passed.clone(), outer: None, fuel };
        let set = choices.set.into_iter().flatten();
        let declared: Declared = document.body.params.iter().chain(set).map(|(name, param)| (&**name, param)).collect();
        // For a name that inputs can bind, its default if it has one. An input is only checked
        // against a name that is set or computed.
        let default = |name: &str| match document.body.params.get(name) {
            _ if choices.set.is_some_and(|set| set.contains_key(name)) => None,
            Some(param) => param.as_number().map(Some),
            None => Some(None),
        };
        for (input, (tensor, _)) in &document.inputs {
            let given = choices.shapes.get(input.as_str()).filter(|shape| shape.len() == tensor.shape.len());
            for (dimension, &size) in tensor.shape.iter().zip(given.into_iter().flatten()) {
                if let Some(name) = dimension.as_name().filter(|name| default(name).is_some()) {
                    params.own.entry(name).or_insert(Param { value: size as f64, is_bound: true });
                }
            }
        }
        for (name, _) in document.named_dimensions() {
            if let Some(Some(value)) = default(name) {
                params.own.entry(name).or_insert(Param { value, is_bound: true });
            }
        }
        (params, declared)
    }

    /// Works out those of `declared` that have no value in this scope yet.
    pub fn declare(
        &mut self,
        declared: impl IntoIterator<Item = (&'a str, &'a ParamDecl)>,
        sources: &Sources,
    ) -> Result<()> {
        for (name, param) in self.in_order(declared)? {
            self.fuel.spend(32 + name.len())?;
            let value = self.value_of(name, param, sources)?;
            self.own.insert(name, value);
        }
        Ok(())
    }

    /// Those of `declared` that have no value in this scope yet, each after those that it uses.
    fn in_order(
        &self,
        declared: impl IntoIterator<Item = (&'a str, &'a ParamDecl)>,
    ) -> Result<Vec<(&'a str, &'a ParamDecl)>> {
        let open: Declared = declared.into_iter().filter(|(name, _)| !self.own.contains_key(name)).collect();
        let names: Vec<&str> = open.keys().copied().collect();
        // In a block, a param that mentions itself means the graph's param of that name.
        let is_inner = self.outer.is_some();
        let uses = |param: usize| {
            let used = open[param].names().filter_map(|name| open.get_index_of(name));
            used.filter(move |&used| !(is_inner && used == param))
        };
        let order = dependencies_first(open.len(), uses, "params", |param| (names[param], open[param].span()))?;
        Ok(order.into_iter().map(|param| (names[param], open[param])).collect())
    }

    /// The value that `param` gives to `name`, with metadata from `sources`.
    pub fn value_of(&self, name: &str, param: &ParamDecl, sources: &Sources) -> Result<Param> {
        let metadata = match param {
            ParamDecl::Expr(expr) => return self.evaluate(expr),
            ParamDecl::Metadata(metadata) => metadata,
        };
        self.fuel.spend(metadata.size())?;
        // A slip in the default is found even with a file that does not need it.
        let default = metadata.default.as_ref().map(|default| self.evaluate(default)).transpose()?;
        let is_settable = self.outer.is_none() && !sources.is_called();
        let missing = |error: Error| match is_settable {
            true => error.remedied_by(Remedy::OverrideParam(name.to_owned())),
            false => error,
        };
        let value = metadata
            .read(sources)
            .and_then(|stored| stored.map(Param::fixed).or(default).ok_or_else(|| missing(metadata.absence(sources))));
        value.map_err(|error| error.at(metadata.span).context(format_args!("param {name:?}")))
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        self.fuel.spend(bytes)
    }

    pub fn get(&self, name: &str) -> Option<Param> {
        match (self.own.get(name), self.outer) {
            (Some(&param), _) => Some(param),
            (None, Some(outer)) => outer.get(name),
            // These are not reserved words, so a param may have either name.
            (None, None) => name.parse::<bool>().ok().map(|truth| Param::fixed(f64::from(truth))),
        }
    }

    /// The name of every param in sight.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self), |scope| scope.outer).flat_map(|scope| scope.own.keys().copied())
    }

    pub fn evaluate(&self, expr: &Expr) -> Result<Param> {
        self.fuel.spend(expr.size())?;
        let mut is_bound = false;
        let value = expr.evaluate(|name| {
            let param = self
                .get(name)
                .ok_or_else(|| invalid!("there is no param named {name:?}").suggest(name, self.names()))?;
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
