//! Declared nodes: an op with its fields, or a call of a block.

use indexmap::IndexMap;

use super::choice::Choice;
use super::expr::Expr;
use super::metadata::ParamDecl;
use super::operand::OperandDecl;
use super::syntax::{Kind, Name, Tree};
use super::template::Template;
use super::tensors::DTypeDecl;
use crate::error::{Result, Span, invalid};
use crate::ops::{self, Definition, FieldKind, Role};

#[derive(Debug)]
pub struct NodeDecl {
    pub name: Name,
    pub span: Span,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    Op(OpDecl),
    Call(Box<CallDecl>),
}

#[derive(Debug)]
pub struct OpDecl {
    pub definition: &'static Definition,
    pub operands: Vec<(Role, OperandDecl)>,
    pub attributes: Vec<(&'static str, AttributeDecl, Span)>,
    pub dtype: Option<DTypeDecl>,
}

#[derive(Debug)]
pub enum AttributeDecl {
    Bool(bool),
    Word(String),
    Expr(Expr),
    List(Vec<Expr>),
}

#[derive(Debug)]
pub struct CallDecl {
    pub block: Name,
    pub choice: Option<Box<Choice<Name>>>,
    pub inputs: IndexMap<String, (Span, OperandDecl)>,
    pub params: IndexMap<String, (Span, ParamDecl)>,
    pub weights: Option<Template>,
    pub repeat: Option<Repeat>,
}

#[derive(Debug)]
pub struct Repeat {
    pub times: Expr,
    pub carry: Expr,
}

impl NodeDecl {
    pub fn parse(name: &Name, value: Tree) -> Result<Self> {
        if name.text.contains('.') {
            return Err(invalid!("the node name {:?} holds a dot, which is kept for calls", name.text).at(name.span));
        }
        let span = value.span;
        let (op, fields) = value.into_tagged(r#"an op such as Neg(x: "name")"#)?;
        let work = match op.text.as_str() {
            "Call" | "Repeat" => CallDecl::parse(&op.text, fields).map(|call| Work::Call(Box::new(call))),
            _ => OpDecl::parse(&op, fields).map(Work::Op),
        };
        let work = work.map_err(|error| error.context(format_args!("node {:?}", name.text)))?;
        Ok(Self { name: name.clone(), span, work })
    }

    pub fn call(&self) -> Option<&CallDecl> {
        if let Work::Call(call) = &self.work { Some(call) } else { None }
    }

    /// Whether a path such as `name.y` may mean one of its results.
    pub fn has_named_results(&self) -> bool {
        match &self.work {
            Work::Call(_) => true,
            Work::Op(op) => !op.definition.results.is_empty(),
        }
    }

    /// The names of the tensors that it reads.
    pub fn reads(&self) -> Vec<&Name> {
        match &self.work {
            Work::Call(call) => call.inputs.values().flat_map(|(_, input)| input.names()).collect(),
            Work::Op(op) => op.operands.iter().flat_map(|(_, operand)| operand.names()).collect(),
        }
    }
}

impl OpDecl {
    fn parse(Name { text, span }: &Name, fields: Tree) -> Result<Self> {
        let Some(definition) = ops::definition(text) else {
            let known = ops::definitions().map(|definition| definition.name).chain(["Call", "Repeat"]);
            let error = invalid!("there is no op named {text}").at(*span).note("docs/ops.md lists the ops");
            return Err(error.suggest(text, known));
        };
        let mut given =
            fields.into_fields(definition.name, &Vec::from_iter(definition.fields.iter().map(|field| field.name)))?;
        let mut op = Self { definition, operands: Vec::new(), attributes: Vec::new(), dtype: None };
        for field in definition.fields {
            let value = if field.is_required { Some(given.required(field.name)?) } else { given.optional(field.name) };
            let Some(value @ Tree { span, .. }) = value else { continue };
            match field.kind {
                FieldKind::Tensor | FieldKind::TensorOrNumber | FieldKind::RunCount => {
                    op.operands.push((field.name, OperandDecl::of_field(value, field)?))
                }
                FieldKind::Tensors => {
                    op.operands.extend(value.into_list(|item| Ok((field.name, OperandDecl::of_field(item, field)?)))?)
                }
                FieldKind::Attribute => op.attributes.push((field.name, AttributeDecl::parse(value)?, span)),
                FieldKind::ResultType => op.dtype = Some(DTypeDecl::parse(value)?),
            }
        }
        Ok(op)
    }
}

impl AttributeDecl {
    fn parse(value: Tree) -> Result<Self> {
        match value.kind {
            Kind::Bool(truth) => Ok(Self::Bool(truth)),
            Kind::Tagged(tagged) if tagged.1.is_none() => Ok(Self::Word(tagged.0.text)),
            Kind::List(_) => value.into_list(Tree::into_expr).map(Self::List),
            _ => value.into_expr().map(Self::Expr),
        }
    }
}

impl CallDecl {
    /// The blocks that it may call.
    pub fn blocks(&self) -> impl Iterator<Item = &Name> {
        [&self.block].into_iter().chain(self.choice.iter().map(|choice| &choice.instead))
    }

    fn parse(op: &str, fields: Tree) -> Result<Self> {
        let known = ["block", "inputs", "params", "weights", "times", "carry"];
        let mut fields = fields.into_fields(op, if op == "Repeat" { &known } else { &known[..4] })?;
        let (block, choice) = Choice::parse(fields.required("block")?, Tree::into_text)?;
        Ok(Self {
            block,
            choice,
            inputs: fields.map("inputs", |name, value| Ok((name.span, OperandDecl::of_input(value)?)))?,
            params: fields.map("params", |name, value| Ok((name.span, ParamDecl::parse(value)?)))?,
            weights: fields.optional("weights").map(|prefix| parse_prefix(&prefix.into_text()?)).transpose()?,
            repeat: match op {
                "Repeat" => {
                    Some(Repeat { times: fields.required("times")?.into_expr()?, carry: fields.expr_or("carry", 1.0)? })
                }
                _ => None,
            },
        })
    }
}

fn parse_prefix(prefix: &Name) -> Result<Template> {
    if !prefix.text.contains(':') {
        let help = r#"write "model:layers." to start a prefix, or ":layers." to extend the caller's"#;
        return Err(invalid!("the weights prefix {:?} has no colon", prefix.text).at(prefix.span).help(help));
    }
    Template::parse(prefix)
}
