//! Arithmetic, logic and conversions, element by element.

use super::prelude::*;

pub const OPS: Family = &[
    ("Abs Ceil Erf Exp Expm1 Floor Log Log1p Neg Round Sign Sqrt", One(same_name)),
    ("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh", One(same_name)),
    ("Reciprocal", One(|cx| op!(cx, Div(a: 1.0, b: cx.input(0)?, dtype: cx.dtype(cx.input(0)?))))),
    ("Not IsNaN", One(|cx| op!(cx, [cx.node.op](x: cx.input(0)?)))),
    ("BitwiseNot", One(|cx| op!(cx, BitNot(x: cx.input(0)?)))),
    ("IsInf", One(is_inf)),
    ("Add Sub Mul", One(|cx| arithmetic(cx, cx.node.op))),
    ("Div", One(|cx| arithmetic(cx, if cx.dtype(cx.input(0)?).is_integer() { "TruncDiv" } else { "Div" }))),
    ("Mod", One(|cx| arithmetic(cx, if cx.flag("fmod")? { "Fmod" } else { "Mod" }))),
    ("Pow", One(pow)),
    ("BitwiseAnd BitwiseOr BitwiseXor", One(|cx| arithmetic(cx, &cx.node.op.replace("wise", "")))),
    ("BitShift", One(|cx| arithmetic(cx, cx.choice("direction", &[("LEFT", "ShiftLeft"), ("RIGHT", "ShiftRight")])?))),
    ("And Or Xor", One(|cx| compare(cx, cx.node.op))),
    ("Equal", One(|cx| compare(cx, "Eq"))),
    ("Less", One(|cx| compare(cx, "Lt"))),
    ("LessOrEqual", One(|cx| compare(cx, "Le"))),
    ("Greater", One(|cx| compare(cx, "Gt"))),
    ("GreaterOrEqual", One(|cx| compare(cx, "Ge"))),
    ("Max Min", One(|cx| across(cx, cx.node.op))),
    ("Sum", One(|cx| across(cx, "Add"))),
    ("Mean", One(|cx| op!(cx, Div(a: across(cx, "Add")?, b: cx.node.inputs.len())))),
    ("Where", One(|cx| op!(cx, Where(cond: cx.input(0)?, a: cx.input(1)?, b: cx.input(2)?)))),
    ("Clip", One(clip)),
    ("Cast", One(|cx| cx.cast(cx.input(0)?, needed(cx.element("to")?, "the attribute to")?))),
    ("CastLike", One(|cx| cx.cast(cx.input(0)?, cx.dtype(cx.input(1)?)))),
    ("BitCast", One(bit_cast)),
];

pub fn same_name(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    op!(cx, [cx.node.op](x: x, dtype: cx.integer_type(x)))
}

fn is_inf(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    match (cx.int("detect_negative", 1)? != 0, cx.int("detect_positive", 1)? != 0) {
        (true, true) => op!(cx, IsInf(x: x)),
        (true, false) => op!(cx, Eq(a: x, b: f64::NEG_INFINITY)),
        (false, true) => op!(cx, Eq(a: x, b: f64::INFINITY)),
        (false, false) => cx.filled(DType::Bool, &cx.shape(x), 0.0),
    }
}

fn arithmetic(cx: &mut Importer, op: &str) -> Result<Value> {
    // Before opset 7, this aligned the operands in another way.
    cx.refuse(&["axis"])?;
    let [a, b] = cx.inputs()?;
    op!(cx, [op](a: a, b: b, dtype: cx.integer_type(a)))
}

fn compare(cx: &mut Importer, op: &str) -> Result<Value> {
    cx.refuse(&["axis"])?;
    op!(cx, [op](a: cx.input(0)?, b: cx.input(1)?))
}

fn pow(cx: &mut Importer) -> Result<Value> {
    cx.refuse(&["axis"])?;
    let [base, exponent] = cx.inputs()?;
    let dtype = cx.dtype(base);
    if !dtype.is_integer() {
        return op!(cx, Pow(a: base, b: exponent, dtype: dtype));
    }
    let whole = if cx.dtype(exponent).is_integer() { exponent } else { cx.cast(exponent, DType::I32)? };
    let exact = integer_power(cx, base, whole)?;
    let is_whole = cx.dtype(exponent).is_integer() || cx.scalar(exponent)?.is_some_and(|number| number.fract() == 0.0);
    if is_whole {
        return cx.cast(exact, dtype);
    }
    // A whole result that comes out a last place too small must not be truncated to the number below.
    let rough = op!(cx, Mul(a: op!(cx, Pow(a: base, b: exponent))?, b: 1.0 + f64::from(f32::EPSILON), dtype: dtype))?;
    op!(cx, Where(cond: op!(cx, Eq(a: op!(cx, Floor(x: exponent))?, b: exponent))?, a: exact, b: rough, dtype: dtype))
}

/// By squaring, which is exact.
fn integer_power(cx: &mut Importer, base: Value, exponent: Value) -> Result<Value> {
    /// A larger exponent overflows, unless the base is 0 or ±1, for which only its parity counts.
    const BITS: u32 = 6;
    let parity = op!(cx, BitAnd(a: exponent, b: 1))?;
    let bits = op!(cx, Min(a: op!(cx, Abs(x: exponent))?, b: op!(cx, Add(a: parity, b: (1 << BITS) - 2))?))?;
    let rounds = cx.scalar(bits)?.map_or(BITS, |bits| u32::BITS - (bits as u32).leading_zeros()).max(1);
    let (mut square, mut power) = (base, cx.filled(cx.dtype(base), &[], 1.0)?);
    for bit in 0..rounds {
        let is_set = op!(cx, BitAnd(a: bits, b: 1 << bit))?;
        power = op!(cx, Where(cond: is_set, a: op!(cx, Mul(a: power, b: square))?, b: power))?;
        square = op!(cx, Mul(a: square, b: square))?;
    }
    let is_unit = op!(cx, Eq(a: op!(cx, Abs(x: base))?, b: 1))?;
    let is_fraction = op!(cx, And(a: op!(cx, Lt(a: exponent, b: 0))?, b: op!(cx, Not(x: is_unit))?))?;
    op!(cx, Where(cond: is_fraction, a: 0, b: power))
}

fn across(cx: &mut Importer, op: &str) -> Result<Value> {
    let first = cx.input(0)?;
    cx.inputs_from(1)?.into_iter().try_fold(first, |a, b| op!(cx, [op](a: a, b: b, dtype: cx.integer_type(first))))
}

fn clip(cx: &mut Importer) -> Result<Value> {
    let mut x = cx.input(0)?;
    let (dtype, mut bounds) = (cx.integer_type(x), [cx.optional_float("min")?, cx.optional_float("max")?]);
    let given = [cx.optional(1), cx.optional(2)];
    for (bound, input) in bounds.iter_mut().zip(given) {
        *bound = input.map_or(Ok(*bound), |input| cx.scalar(input))?;
    }
    if bounds.iter().zip(given).all(|(bound, input)| bound.is_some() || input.is_none()) {
        let [min, max] = bounds;
        return if bounds == [None; 2] { Ok(x) } else { op!(cx, Clamp(x: x, min: min, max: max, dtype: dtype)) };
    }
    for (op, bound) in ["Max", "Min"].into_iter().zip(given) {
        x = bound.map_or(Ok(x), |bound| op!(cx, [op](a: x, b: bound, dtype: dtype)))?;
    }
    Ok(x)
}

fn bit_cast(cx: &mut Importer) -> Result<Value> {
    let (x, to) = (cx.input(0)?, needed(cx.element("to")?, "the attribute to")?);
    if to.block_bytes() != cx.dtype(x).block_bytes() {
        return Err(unsupported!("only types of the same size are supported"));
    }
    if [to, cx.dtype(x)].contains(&DType::Bool) { cx.cast(x, to) } else { op!(cx, BitCast(x: x, to: to.name())) }
}
