//! What a name in an operand stands for: a tensor, a weight, a fallback or a number.

use super::{Inliner, Scope};
use crate::error::{Error, Result, Span, invalid};
use crate::frontend::ron::expr::{Expr, ParamValue};
use crate::frontend::ron::operand::{Entry, OperandDecl};
use crate::frontend::ron::params::Params;
use crate::frontend::ron::syntax::Name;
use crate::frontend::ron::weight::Weight;
use crate::ir::NodeId;
use crate::text;

impl Inliner<'_> {
    /// The node of an operand, unless it comes to `None`. `params` are those in its sight.
    pub(super) fn operand(&mut self, operand: &OperandDecl, params: &Params, scope: &Scope) -> Result<Option<NodeId>> {
        let (chosen, mut lacking) = (operand.chosen(|condition| params.holds(condition))?, Vec::new());
        // A slip in the name of a tensor is found even where an If does not choose it.
        for other in operand.sides().filter(|&side| !std::ptr::eq(side, chosen)) {
            if other.name().is_some_and(|name| !name.is_weight()) {
                self.last_entry(other, params, scope)?;
            }
        }
        let operand = chosen;
        for name in &operand.preferred {
            let weight = find_weight(name, params, scope)?;
            if weight.exists().map_err(|error| error.at(name.span))? {
                // A slip in the name of a fallback is found even with a file that does not need it.
                if operand.name().is_some_and(|fallback| !fallback.is_weight()) {
                    self.last_entry(operand, params, scope)?;
                }
                return self.weight(&weight, name.span, scope).map(Some);
            }
            lacking.push(weight);
        }
        let note = |error: Error, weight: &Weight| error.note(format!("there is no {:?} either", weight.full_name()));
        self.last_entry(operand, params, scope).map_err(|error| lacking.iter().take(8).fold(error, note))
    }

    fn last_entry(&mut self, operand: &OperandDecl, params: &Params, scope: &Scope) -> Result<Option<NodeId>> {
        let number = match &operand.last {
            Entry::None => return Ok(None),
            Entry::Number(number) => ParamValue::Number(*number),
            Entry::Name(name) if scope.absent.contains(&name.text) => {
                return params.spend(16 + name.text.len()).map(|()| None);
            }
            Entry::Name(name) => {
                let is_tensor = name.is_weight() || scope.tensors.contains_key(&name.text);
                if is_tensor || !operand.may_be_expression {
                    return self.tensor(name, params, scope).map(Some);
                }
                expression(name, params, scope)?
            }
        };
        let origin = scope.origin(operand.span);
        match number.whole_size().filter(|size| !size.is_number()) {
            Some(size) => self.builder.size(&origin, size).map(Some),
            None => self.builder.number(&origin, number.number()?).map(Some),
        }
    }

    /// The tensor or weight that `name` means.
    pub(super) fn tensor(&mut self, name: &Name, params: &Params, scope: &Scope) -> Result<NodeId> {
        if name.is_weight() {
            return self.weight(&find_weight(name, params, scope)?, name.span, scope);
        }
        params.spend(16 + name.text.len())?;
        scope.tensors.get(&name.text).copied().ok_or_else(|| no_tensor(name, scope))
    }

    fn weight(&mut self, weight: &Weight, span: Span, scope: &Scope) -> Result<NodeId> {
        let name = weight.full_name();
        if let Some(&id) = self.weights.get(&name) {
            return Ok(id);
        }
        scope.params.spend(name.len())?;
        let id = weight.read().and_then(|tensor| self.builder.weight(&name, &scope.origin(span), tensor));
        let id = id.map_err(|error| error.at(span))?;
        self.weights.insert(name, id);
        Ok(id)
    }
}

fn find_weight<'a>(name: &Name, params: &Params, scope: &Scope<'a>) -> Result<Weight<'a>> {
    Weight::find(name, params, scope.sources, scope.prefix.as_ref())
}

/// The value of a string that names no tensor. If it has none, the error is about whichever it more likely is.
fn expression(name: &Name, params: &Params, scope: &Scope) -> Result<ParamValue> {
    params.spend(16 + name.text.len())?;
    let is_param = |word: &str| params.get(word).is_some();
    let parsed = Expr::parse(&name.text, name.span);
    if let Some(expr) = parsed.as_ref().ok().filter(|expr| expr.names().all(is_param)) {
        return params.numeric(expr);
    }
    if text::nearest(&name.text, scope.tensors.keys().map(String::as_str)).is_some() {
        return Err(no_tensor(name, scope));
    }
    // Names often hold `-` and `/`, but seldom another operator.
    let has_operator = name.text.contains(|c| "()+*%<>=!&|".contains(c)) || name.text.contains(" - ");
    let has_param = parsed.as_ref().is_ok_and(|expr| expr.names().any(is_param));
    if has_operator || has_param {
        let neither =
            |error: Error| error.context(format_args!("{:?} is neither a tensor nor an expression", name.text));
        return parsed.and_then(|expr| params.numeric(&expr)).map_err(neither);
    }
    match text::nearest(&name.text, params.names()) {
        Some(param) => Err(no_tensor(name, scope).help(format!("did you mean the param {param:?}?"))),
        None => Err(no_tensor(name, scope)),
    }
}

pub(super) fn no_tensor(Name { text, span }: &Name, scope: &Scope) -> Error {
    if scope.absent.contains(text) {
        return invalid!("a tensor is needed here, but the call's FirstOf gave None for {text:?}").at(*span);
    }
    let error = invalid!("there is no tensor named {text:?}").at(*span);
    match scope.params.get(text) {
        Some(_) => error.help("that is a param: use it in an attribute, such as Scale's `by`, or in a const"),
        None => error.suggest(text, scope.tensors.keys().map(String::as_str)),
    }
}
