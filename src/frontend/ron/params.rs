//! The values of params: declared, set by the user, or bound by the shapes of inputs.

use std::cell::Cell;

use indexmap::IndexMap;

use super::asserts::AssertDecl;
use super::expr::{Expr, ParamValue};
use super::metadata::{Key, MetadataDecl, ParamDecl};
use super::schema::Document;
use super::sources::Sources;
use super::template::Template;
use crate::error::{Error, Remedy, Result, invalid};
use crate::limits;
use crate::ops::whole;
use crate::order::dependencies_first;
use crate::size::{Size, working_on};

#[derive(Clone, Debug)]
pub struct Param {
    pub value: ParamValue,
    /// Whether it follows from the shape of an input, and so may differ in the next run.
    pub is_bound: bool,
}

impl Param {
    pub fn fixed(value: f64) -> Self {
        Self { value: ParamValue::Number(value), is_bound: false }
    }

    fn bound(value: ParamValue) -> Self {
        Self { value, is_bound: true }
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
    pub shapes: &'s IndexMap<&'s str, Vec<Size>>,
}

type Declared<'a> = IndexMap<&'a str, &'a ParamDecl>;

/// One step in giving a scope its params.
#[derive(Clone, Copy)]
enum Step<'a> {
    Evaluate(&'a str, &'a ParamDecl),
    Check(&'a AssertDecl),
}

/// The params that one body sees: its own, then those of the scope outside it.
pub struct Params<'a> {
    locals: IndexMap<&'a str, Param>,
    outer: Option<&'a Params<'a>>,
    fuel: &'a Fuel,
}

impl<'a> Params<'a> {
    /// A scope within this one.
    pub fn inner(&'a self, locals: impl IntoIterator<Item = (&'a str, Param)>) -> Self {
        Self { locals: locals.into_iter().collect(), outer: Some(self), fuel: self.fuel }
    }

    /// A file's own scope, with every param worked out.
    pub fn of_file(sources: &Sources<'a>, choices: Choices<'a, '_>, fuel: &'a Fuel) -> Result<Self> {
        let (mut params, declared) = Self::bound(sources.document, &choices, fuel);
        for (input, (tensor, _)) in &sources.document.inputs {
            let is_known = |name: &&str| params.locals.contains_key(name) || declared.contains_key(name);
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
        params.declare(declared, &sources.document.body.asserts, sources)?;
        Ok(params)
    }

    /// The same scope, without the params that cannot be worked out.
    pub fn known_of_file(sources: &Sources<'a>, choices: Choices<'a, '_>, fuel: &'a Fuel) -> Self {
        let (mut params, declared) = Self::bound(sources.document, &choices, fuel);
        for step in params.in_order(declared, &[]).unwrap_or_default() {
            if let Step::Evaluate(name, param) = step
                && param.names().all(|used| params.get(used).is_some())
                && let Ok(value) = params.value_of(name, param, sources)
            {
                params.locals.insert(name, value);
            }
        }
        params
    }

    /// A file's scope with its named dimensions bound, and the params that are still to be worked out.
    fn bound(document: &'a Document, choices: &Choices<'a, '_>, fuel: &'a Fuel) -> (Self, Declared<'a>) {
        let mut params = Self { locals: choices.passed.clone(), outer: None, fuel };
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
                    params.locals.entry(name).or_insert(Param::bound(ParamValue::of_size(size)));
                }
            }
        }
        for (name, _) in document.named_dimensions() {
            if let Some(Some(value)) = default(name) {
                params.locals.entry(name).or_insert(Param::bound(ParamValue::Number(value)));
            }
        }
        (params, declared)
    }

    /// Works out those of `declared` that have no value in this scope yet, and checks the `asserts`.
    pub fn declare(&mut self, declared: Declared<'a>, asserts: &'a [AssertDecl], sources: &Sources) -> Result<()> {
        for step in self.in_order(declared, asserts)? {
            match step {
                Step::Check(assert) => self.fuel.spend(32).and_then(|()| self.check(assert))?,
                Step::Evaluate(name, param) => {
                    self.fuel.spend(32 + name.len())?;
                    working_on("the param", name);
                    let value = self.value_of(name, param, sources)?;
                    self.locals.insert(name, value);
                }
            }
        }
        Ok(())
    }

    /// The `asserts`, and then those of `declared` that have no value in this scope yet, each after the params that it
    /// uses. A graph's own refusal thus comes before the complaints of params that it does not need.
    fn in_order(&self, declared: Declared<'a>, asserts: &'a [AssertDecl]) -> Result<Vec<Step<'a>>> {
        let open: Declared = declared.into_iter().filter(|(name, _)| !self.locals.contains_key(name)).collect();
        let params = open.iter().map(|(name, param)| Step::Evaluate(name, param));
        let steps = Vec::from_iter(asserts.iter().map(Step::Check).chain(params));
        let step_of = |name: &str| Some(asserts.len() + open.get_index_of(name)?);
        // In a block, a param that mentions itself means the graph's param of that name.
        let is_inner = self.outer.is_some();
        let uses = |step: usize| match steps[step] {
            Step::Check(assert) => Vec::from_iter(assert.names().filter_map(step_of)),
            Step::Evaluate(_, param) => {
                param.names().filter_map(step_of).filter(|&used| !(is_inner && used == step)).collect()
            }
        };
        let describe = |step: usize| match steps[step] {
            Step::Check(assert) => ("an assert", assert.condition.span),
            Step::Evaluate(name, param) => (name, param.span()),
        };
        let order = dependencies_first(steps.len(), uses).map_err(|cycle| cycle.error("params", describe))?;
        Ok(order.into_iter().map(|step| steps[step]).collect())
    }

    /// The value that `param` gives to `name`, with metadata from `sources`.
    pub fn value_of(&self, name: &str, param: &ParamDecl, sources: &Sources) -> Result<Param> {
        match param {
            ParamDecl::Expr(expr) => self.evaluate(expr),
            ParamDecl::Metadata(metadata) => {
                metadata.default.iter().try_for_each(|default| self.check_names(default))?;
                let value = self.stored_or_default(name, metadata, sources);
                value.map_err(|error| error.at(metadata.span).context(format_args!("param {name:?}")))
            }
        }
    }

    fn stored_or_default(&self, name: &str, metadata: &MetadataDecl, sources: &Sources) -> Result<Param> {
        let is_bound = metadata.names_in_keys().any(|used| self.get(used).is_some_and(|used| used.is_bound));
        let param = match (self.stored(metadata, sources)?, &metadata.default) {
            (Some(value), _) => Param { value, is_bound: false },
            (None, Some(default)) => self.evaluate(default)?,
            (None, None) => {
                let absence = self.absence(metadata, sources)?;
                let is_settable = self.outer.is_none() && !sources.is_called();
                let remedy = Remedy::OverrideParam(name.to_owned());
                return Err(if is_settable { absence.remedied_by(remedy) } else { absence });
            }
        };
        Ok(Param { is_bound: is_bound || param.is_bound, ..param })
    }

    /// The value of the first key that the metadata has.
    fn stored(&self, metadata: &MetadataDecl, sources: &Sources) -> Result<Option<ParamValue>> {
        let names = metadata.keys.iter().map(|key| &key.written).chain([&metadata.of]);
        self.spend(names.map(|name| 16 + name.text.len()).sum())?;
        let weights = sources.get(&metadata.of.text).map_err(|error| error.at(metadata.of.span))?.open()?;
        let read = |key: &str| {
            let Some(stored) = weights.metadata_value(key)? else { return Ok(None) };
            let unfit = |error: Error| error.context(format_args!("{key:?} in the metadata of {weights}"));
            let value = ParamValue::of_metadata(stored).map_err(unfit)?;
            self.spend(value.size()).map(|()| Some(value))
        };
        let find = |key: &Key| match read(&key.written.text)? {
            None if key.written.text.contains('{') => read(&self.key_name(key)?),
            found => Ok(found),
        };
        let mut found = metadata.keys.iter().map(|key| find(key).map_err(|error| error.at(key.written.span)));
        found.find_map(Result::transpose).transpose()
    }

    /// The error for metadata that has none of the keys, where there is no default.
    fn absence(&self, metadata: &MetadataDecl, sources: &Sources) -> Result<Error> {
        let weights = sources.get(&metadata.of.text)?.open()?;
        let keys = metadata.keys.iter().take(8).map(|key| Ok(format!("{:?}", self.key_name(key)?)));
        let keys = keys.collect::<Result<Vec<_>>>()?.join(" or ");
        Ok(invalid!("there is no {keys} in the metadata of {weights}, and no default")
            .note("metadata comes from a GGUF file, or from the config.json of a folder"))
    }

    pub fn key_name(&self, key: &Key) -> Result<String> {
        self.name(key.template.as_ref().map_err(Error::clone)?)
    }

    /// `template` as a name or a key, in which each expression must come to a whole number or a text.
    pub fn name(&self, template: &Template) -> Result<String> {
        template.fill(|expr| match self.evaluate(expr)?.value {
            ParamValue::Number(number) => whole(number)
                .map(|number| number.to_string())
                .ok_or_else(|| invalid!("a number in a name must be whole, and this is {number}")),
            size @ ParamValue::Size { .. } => Ok(size.to_string()),
            ParamValue::Text(text) => Ok(text.to_string()),
            list @ ParamValue::List(_) => Err(list.unexpected("a whole number or a text")),
        })
    }

    fn check(&self, AssertDecl { condition, message }: &AssertDecl) -> Result<()> {
        working_on("an assert of", "the graph");
        if !self.numeric(condition)?.is_true()? {
            let message = message.fill(|expr| Ok(self.evaluate(expr)?.value.to_string()))?;
            return Err(invalid!("{message}").at(condition.span));
        }
        message.exprs().try_for_each(|expr| self.check_names(expr))
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        self.fuel.spend(bytes)
    }

    pub fn get(&self, name: &str) -> Option<Param> {
        match (self.locals.get(name), self.outer) {
            (Some(param), _) => Some(param.clone()),
            (None, Some(outer)) => outer.get(name),
            // These are not reserved words, so a param may have any of their names.
            (None, None) => match name {
                "false" => Some(Param::fixed(0.0)),
                "true" => Some(Param::fixed(1.0)),
                "pi" => Some(Param::fixed(std::f64::consts::PI)),
                _ => None,
            },
        }
    }

    /// The name of every param in sight.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self), |scope| scope.outer).flat_map(|scope| scope.locals.keys().copied())
    }

    fn named(&self, name: &str) -> Result<Param> {
        self.get(name).ok_or_else(|| invalid!("there is no param named {name:?}").suggest(name, self.names()))
    }

    /// Finds a misspelt name in an expression whose value is not needed this time.
    pub fn check_names(&self, expr: &Expr) -> Result<()> {
        self.fuel.spend(expr.size())?;
        expr.names().try_for_each(|name| self.named(name).map(drop)).map_err(|error| error.at(expr.span))
    }

    pub fn evaluate(&self, expr: &Expr) -> Result<Param> {
        self.fuel.spend(expr.size())?;
        let mut is_bound = false;
        let value = expr.value(|name| {
            let param = self.named(name)?;
            self.fuel.spend(param.value.size())?;
            is_bound |= param.is_bound;
            Ok(param.value)
        })?;
        Ok(Param { value, is_bound })
    }

    pub fn holds(&self, condition: &Expr) -> Result<bool> {
        self.numeric(condition)?.is_true().map_err(|error| error.at(condition.span))
    }

    pub fn number(&self, expr: &Expr) -> Result<f64> {
        self.evaluate(expr)?.value.number().map_err(|error| error.at(expr.span))
    }

    /// The same, which may still follow the dimensions.
    pub fn numeric(&self, expr: &Expr) -> Result<ParamValue> {
        match self.evaluate(expr)?.value {
            value @ (ParamValue::Number(_) | ParamValue::Size { .. }) => Ok(value),
            other => Err(other.unexpected("a number").at(expr.span)),
        }
    }

    /// The length of an axis.
    pub fn length(&self, expr: &Expr) -> Result<Size> {
        match self.numeric(expr)?.whole_size() {
            Some(size) if size >= 0 => Ok(size),
            _ => self.count(expr, "a dimension").map(Size::from),
        }
    }

    /// The numbers of an expression that comes to a list.
    pub fn numbers(&self, expr: &Expr) -> Result<Vec<f64>> {
        self.evaluate(expr)?.value.numbers().map_err(|error| error.at(expr.span))
    }

    /// A whole number that is not negative; `what` names it in the error.
    pub fn count(&self, expr: &Expr, what: &str) -> Result<usize> {
        let value = self.number(expr)?;
        let count = whole(value).and_then(|count| usize::try_from(count).ok());
        count.ok_or_else(|| invalid!("{what} must be a whole number from 0 to 2^53, and this is {value}").at(expr.span))
    }
}
