//! Fused elementwise work, and the GLSL that evaluates it.

use super::BufferId;
use super::{Access, Kernel, Operand, Scalar, Space};
use crate::tensor::{DType, Layout};

/// A value within a [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Term(usize);

#[derive(Clone, Debug, Hash)]
enum Definition {
    /// What the kernel itself worked out, before this formula.
    Result,
    Load(Operand),
    /// The bits of an f64.
    Number(u64),
    /// An earlier term as a float, with no rounding.
    Float(Term),
    /// A function of lib/math.glsl, and the type to which its arguments are converted.
    Call(&'static str, Scalar, Vec<Term>),
}

/// A list of terms, each made from earlier ones, over operands that all have one shape.
#[derive(Clone, Debug, Default, Hash)]
pub struct Formula {
    terms: Vec<(Definition, Scalar)>,
    value: usize,
}

impl Formula {
    /// The formula that only reads `operand`.
    pub fn of(operand: Operand) -> Self {
        let mut formula = Self::default();
        formula.load(operand);
        formula
    }

    /// Adds the kernel's own result. Like each method that adds a term, it makes that the formula's value.
    pub fn result(&mut self, scalar: Scalar) -> Term {
        self.push(Definition::Result, scalar)
    }

    pub fn load(&mut self, operand: Operand) -> Term {
        let scalar = Scalar::of(operand.dtype);
        self.push(Definition::Load(operand), scalar)
    }

    pub fn number(&mut self, value: f64, scalar: Scalar) -> Term {
        self.push(Definition::Number(value.to_bits()), scalar)
    }

    pub fn call(&mut self, function: &'static str, takes: Scalar, arguments: &[Term], gives: Scalar) -> Term {
        self.push(Definition::Call(function, takes, arguments.to_vec()), gives)
    }

    /// A call whose arguments and value have one type.
    pub fn apply(&mut self, function: &'static str, scalar: Scalar, arguments: &[Term]) -> Term {
        self.call(function, scalar, arguments, scalar)
    }

    /// Multiplies its value, as a float, by `operand`.
    pub fn multiply_by(&mut self, operand: Operand) {
        let factors = [Term(self.value), self.load(operand)];
        self.apply("multiply", Scalar::Float, &factors);
    }

    /// `term` as a tensor of `dtype` would hold it. A float's rounding is skipped unless `rounds`.
    pub fn cast(&mut self, term: Term, dtype: DType, rounds: bool) -> Term {
        let (from, to) = (self.terms[term.0].1, Scalar::of(dtype));
        let is_loaded_float = matches!(self.terms[term.0], (Definition::Load(_), Scalar::Float));
        if let (DType::I8 | DType::U8, Some([steps, zero])) = (dtype, self.as_quantised(term)) {
            let function = if dtype == DType::I8 { "nearest_i8" } else { "nearest_u8" };
            return self.call(function, Scalar::Float, &[steps, zero], to);
        }
        match dtype {
            DType::I64 => self.call("to_i64", from, &[term], to),
            DType::I32 => self.call("to_i32", from, &[term], to),
            DType::I16 => self.call("to_i16", from, &[term], to),
            DType::I8 => self.call("to_i8", from, &[term], to),
            DType::U8 => self.call("to_u8", from, &[term], to),
            DType::Bool => self.call("to_bool", from, &[term], to),
            DType::F32 | DType::F64 if rounds && !is_loaded_float => self.apply("to_f32", to, &[term]),
            DType::F16 if rounds => self.apply("to_f16", to, &[term]),
            DType::BF16 if rounds => self.apply("to_bf16", to, &[term]),
            _ => self.push(Definition::Float(term), to),
        }
    }

    /// The arguments of `term`, if it is a call of `function` on floats.
    fn arguments_of(&self, function: &str, term: Term) -> Option<&[Term]> {
        match &self.terms[term.0].0 {
            Definition::Float(inner) => self.arguments_of(function, *inner),
            Definition::Call(name, Scalar::Float, arguments) if *name == function => Some(arguments),
            _ => None,
        }
    }

    /// The `steps` and the `zero` of round(steps) + zero, as models in 8 bits spell each result, for a `zero` that a byte holds.
    fn as_quantised(&self, term: Term) -> Option<[Term; 2]> {
        let &[rounded, zero] = self.arguments_of("add", term)? else { return None };
        let Definition::Number(bits) = self.terms[zero.0].0 else { return None };
        let number = f64::from_bits(bits);
        let is_byte = number.fract() == 0.0 && number.abs() < 256.0;
        self.arguments_of("round_to_even", rounded).filter(|_| is_byte).map(|steps| [steps[0], zero])
    }

    /// `term` as a condition, which is then still true after a conversion to any scalar.
    pub fn condition(&mut self, term: Term) -> Term {
        if self.terms[term.0].1 == Scalar::Int64 { self.cast(term, DType::Bool, false) } else { term }
    }

    fn push(&mut self, definition: Definition, scalar: Scalar) -> Term {
        self.value = self.terms.len();
        self.terms.push((definition, scalar));
        Term(self.value)
    }

    /// Marks how far the formula has come, for [`Self::view_loads_since`].
    pub fn mark(&self) -> Term {
        Term(self.terms.len())
    }

    /// Applies `view` to each operand loaded since `mark`.
    pub fn view_loads_since(&mut self, mark: Term, view: impl Fn(&Layout) -> Layout) {
        self.loads_since(mark).for_each(|operand| *operand = operand.viewed(&view));
    }

    pub fn view_loads(&mut self, view: impl Fn(&Layout) -> Layout) {
        self.view_loads_since(Term(0), view);
    }

    fn loads_since(&mut self, mark: Term) -> impl Iterator<Item = &mut Operand> {
        let terms = self.terms[mark.0..].iter_mut();
        terms.filter_map(|term| if let Definition::Load(operand) = &mut term.0 { Some(operand) } else { None })
    }

    pub fn buffers_mut(&mut self) -> impl Iterator<Item = &mut BufferId> {
        self.loads_since(Term(0)).map(|operand| &mut operand.buffer)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Operand> {
        self.terms.iter().filter_map(|term| if let Definition::Load(operand) = &term.0 { Some(operand) } else { None })
    }

    /// The operand, if the formula is one node that only copies it. Values that are decoded first are no copy.
    pub fn as_copy(&self) -> Option<&Operand> {
        match &self.terms[..] {
            [(Definition::Load(operand), _), (Definition::Float(_), _)] => Some(operand),
            _ => None,
        }
    }

    /// The operand with the most bytes to read, whose layout a kernel should follow.
    pub fn main_load(&self, space: &Space) -> Option<Access> {
        self.loads().max_by_key(|operand| operand.bytes().upper()).map(|operand| space.access(operand))
    }

    /// The number of elements that makes the widest of its operands' accesses 16 bytes.
    pub fn best_width(&self) -> usize {
        let is_wide = |operand: &Operand| !operand.dtype.is_quantised() && operand.dtype.block_bytes() >= 4;
        if self.loads().max_by_key(|operand| operand.bytes().upper()).is_some_and(is_wide) { 4 } else { 8 }
    }
}

impl Kernel {
    /// Declares `void NAME(uvec3 at, out SCALAR values[width])`, which evaluates along `coordinate`.
    pub fn formula(
        &mut self,
        name: &str,
        formula: &Formula,
        space: &Space,
        scalar: Scalar,
        coordinate: usize,
        width: usize,
    ) -> &mut Self {
        let body = self.formula_body(name, formula, space, scalar, (coordinate, width), None);
        self.function(format!("void {name}(uvec3 at, out {scalar} values[{width}]) {{\n{body}}}\n"));
        self
    }

    /// GLSL that sets `values` from `at` and, if the formula has one, the kernel's `result`.
    ///
    /// The operand that is `preloaded` comes from `fetched`, which the function `preload` fetches.
    pub(super) fn formula_body(
        &mut self,
        name: &str,
        formula: &Formula,
        space: &Space,
        scalar: Scalar,
        (coordinate, width): (usize, usize),
        mut preloaded: Option<&Operand>,
    ) -> String {
        let (mut loads, mut steps) = (String::new(), String::new());
        for (index, (definition, kind)) in formula.terms.iter().enumerate() {
            let id = format!("{name}{index}");
            self.has_64_bit_values |= *kind == Scalar::Int64;
            let converted = |term: &Term, to| formula.terms[term.0].1.converted(format_args!("t{}", term.0), to);
            let value = match definition {
                Definition::Result => "result[i]".to_owned(),
                Definition::Load(operand) => {
                    self.reader(&id, &space.access(operand), *kind, coordinate, width);
                    let mut load = format!("{id}(at, in{index})");
                    if preloaded.take_if(|preloaded| *preloaded == operand).is_some() {
                        self.function(format!(
                            "Chunk preload(uvec3 at) {{ return {id}_FETCH({id}_address, {id}_offset(at)); }}\n"
                        ));
                        load = format!("{id}_DECODE(fetched, {id}_offset(at), in{index})");
                    }
                    loads += &format!("    {kind} in{index}[{width}]; {load};\n");
                    format!("in{index}[i]")
                }
                Definition::Number(bits) => {
                    self.number(&id, f64::from_bits(*bits), *kind);
                    id
                }
                Definition::Float(term) => converted(term, *kind),
                Definition::Call(function, takes, arguments) => {
                    let arguments: Vec<_> = arguments.iter().map(|term| converted(term, *takes)).collect();
                    self.has_64_bit_values |= *takes == Scalar::Int64;
                    format!("{function}({})", arguments.join(", "))
                }
            };
            // A comparison gives a `bool`.
            steps += &format!("        {kind} t{index} = {};\n", kind.converted(value, *kind));
        }
        let value = formula.terms[formula.value].1.converted(format_args!("t{}", formula.value), scalar);
        self.has_64_bit_values |= scalar == Scalar::Int64;
        format!("{loads}    EACH(i, {width}) {{\n{steps}        values[i] = {value};\n    }}\n")
    }
}
