//! Random graphs, grown one proposal at a time. The crate works out each node's type, and turns down what is invalid.

use std::sync::Mutex;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestError, TestRunner};

use super::proposals::PROPOSALS;
use crate::size::Shape;
use crate::{DType, Graph, Target, Tensor, Tensors};

const SIZES: [usize; 16] = [1, 1, 2, 3, 4, 5, 7, 8, 8, 16, 17, 24, 32, 33, 64, 70];
/// Two primes, which stand for dimensions while a graph grows.
pub const GROWN_AT: [usize; 2] = [7, 11];
/// The reference is slow on large tensors.
pub const MAX_ELEMENTS: usize = 40_000;

/// Tries `property` on `cases` graphs of up to `moves` proposals, and shrinks one that fails.
///
/// `GRAPHRUN_FUZZ=N` makes N such searches, on all cores, and `GRAPHRUN_SEED` starts them elsewhere.
pub fn for_graphs(cases: u32, moves: usize, property: impl Fn(&Graph) -> TestCaseResult + Sync) {
    for_graphs_with(|| (), cases, moves, |(), graph| property(graph));
}

/// The same, with a `fixture` that is made anew for each search.
pub fn for_graphs_with<T>(
    fixture: impl Fn() -> T + Sync,
    cases: u32,
    moves: usize,
    property: impl Fn(&T, &Graph) -> TestCaseResult + Sync,
) {
    for_grown(|moves| grow(Maker::default(), moves), fixture, cases, moves, property);
}

/// The same for graphs whose shapes follow the dimensions `n` and `m`, which are those of the input `sizes`.
/// They are valid at the [`GROWN_AT`] sizes, and may be at others.
#[cfg(feature = "runtime")]
pub fn for_open_graphs<T>(
    fixture: impl Fn() -> T + Sync,
    cases: u32,
    moves: usize,
    property: impl Fn(&T, &Graph) -> TestCaseResult + Sync,
) {
    let opened = |moves: &[u64]| {
        let text = grow(Maker { prefers_dimensions: true, ..Maker::default() }, moves).text().to_owned();
        let (declared, rest) = text.split_once("state: {").unwrap();
        let (state, nodes) = rest.split_once("nodes: {").unwrap();
        let declared = declared.replace("inputs: {", r#"inputs: { "sizes": (dtype: U8, shape: ["n", "m"]),"#);
        parsed(&format!("{}state: {{{state}nodes: {{{}", with_dimensions(&declared), with_dimensions(nodes)))
    };
    for_grown(opened, fixture, cases, moves, property);
}

/// `text`, with formulas for the sizes in its shapes that seem to be made of [`GROWN_AT`].
#[cfg(feature = "runtime")]
fn with_dimensions(text: &str) -> String {
    let [n, m] = GROWN_AT;
    let formula = |size: &str| match size.parse::<usize>() {
        Ok(size) if size == n || size == m => format!("{:?}", if size == n { "n" } else { "m" }),
        Ok(size) if size % (n * m) == 0 => format!("\"{} * n * m\"", size / (n * m)),
        Ok(size) if size % n == 0 => format!("\"{} * n\"", size / n),
        Ok(size) if size % m == 0 => format!("\"{} * m\"", size / m),
        Ok(size) if [n + 3, n + 60, m + 60, m + 700].contains(&size) => format!("\"n + {}\"", size - n),
        _ => size.to_owned(),
    };
    let mut parts = text.split("shape: [");
    let mut text = parts.next().unwrap().to_owned();
    for (sizes, rest) in parts.map(|part| part.split_once(']').unwrap()) {
        text += &format!("shape: [{}]{rest}", Vec::from_iter(sizes.split(", ").map(formula)).join(", "));
    }
    text
}

fn for_grown<T>(
    grow: impl Fn(&[u64]) -> Graph + Sync,
    fixture: impl Fn() -> T + Sync,
    cases: u32,
    moves: usize,
    property: impl Fn(&T, &Graph) -> TestCaseResult + Sync,
) {
    let number = |name| std::env::var(name).map_or(1, |value| value.parse::<u64>().unwrap());
    let search = |seed: u64| {
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            max_shrink_iters: 40,
            ..Config::default()
        };
        let graphs = prop::collection::vec(any::<u64>(), 2..=moves);
        let fixture = fixture();
        let result = TestRunner::new(config).run(&graphs, |moves| property(&fixture, &grow(&moves)));
        match &result {
            Ok(()) => eprintln!("seed {seed}: {cases} graphs pass"),
            Err(TestError::Fail(why, moves)) => eprintln!("seed {seed} FAILS: {why}\n{}", grow(moves).text()),
            Err(error) => eprintln!("seed {seed} FAILS: {error}"),
        }
        result.is_ok()
    };
    let seeds = Mutex::new(number("GRAPHRUN_SEED")..number("GRAPHRUN_SEED") + number("GRAPHRUN_FUZZ"));
    let failures = || std::iter::from_fn(|| seeds.lock().unwrap().next()).filter(|&seed| !search(seed)).count();
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..rayon::current_num_threads()).map(|_| scope.spawn(failures)));
        assert_eq!(threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>(), 0, "searches that fail");
    });
}

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// A value prints as its name in a graph file.
impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.name)
    }
}

#[derive(Clone, Default)]
pub struct Maker {
    /// What is left of this move's random bits.
    bits: u64,
    /// What later moves may read, and whether each is an output.
    values: Vec<(Value, bool)>,
    inputs: String,
    consts: String,
    state: String,
    nodes: String,
    names: usize,
    prefers_dimensions: bool,
}

fn grow(mut maker: Maker, moves: &[u64]) -> Graph {
    let proposals: Vec<_> =
        PROPOSALS.iter().flat_map(|&(weight, propose)| std::iter::repeat_n(propose, weight)).collect();
    for &bits in moves {
        // A proposal that is turned down leaves nothing behind, and another is tried.
        for attempt in 0..8 {
            let mut trial = Maker { bits: bits.wrapping_add(attempt), ..maker.clone() };
            let propose = trial.pick(&proposals);
            if propose(&mut trial).is_some() && trial.graph(&[]).plan(&Target::portable()).is_ok() {
                maker = trial;
                break;
            }
        }
    }
    maker.graph(&[])
}

/// Blocks of the types that only files can hold. Any bytes will do that keep each possible f16 modest, and each f32 normal.
fn stored_blocks() -> Tensors {
    let blocks = |dtype: DType| {
        let byte = |index: u64| {
            (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8 & [0xff, 0xa7][index as usize % 2]
                | [0, 0, 0, 0x20][index as usize % 4]
        };
        (
            dtype.name(),
            Tensor::new(
                dtype,
                &[12, 256],
                (0..dtype.bytes(12 * 256)).map(|index| dtype.modest_byte(index as usize, byte(index))).collect(),
            )
            .unwrap(),
        )
    };
    DType::ALL.into_iter().filter(|dtype| !dtype.has_encoder()).map(blocks).collect()
}

fn parsed(text: &str) -> Graph {
    Graph::parse(text).unwrap().set_weight_tensors("blocks", stored_blocks()).unwrap().clone()
}

impl Maker {
    fn graph(&self, further_outputs: &[&str]) -> Graph {
        let Self { inputs, consts, state, nodes, .. } = self;
        let outputs = self.values.iter().filter(|value| value.1).map(|value| value.0.name.as_str());
        let outputs = Vec::from_iter(outputs.chain(further_outputs.iter().copied()));
        let text = format!(
            "(version: 1, weights: {{ \"blocks\": \"\" }},\ninputs: {{\n{inputs}}},\nconsts: {{\n{consts}}},\n\
             state: {{\n{state}}},\nnodes: {{\n{nodes}}},\noutputs: {outputs:?})"
        );
        parsed(&text)
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.bits = self.bits.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        ((self.bits ^ self.bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) as usize % count.max(1)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn size(&mut self) -> usize {
        if self.prefers_dimensions && !self.one_in(3) { self.pick(&GROWN_AT) } else { self.pick(&SIZES) }
    }

    pub fn float(&mut self) -> DType {
        self.pick(&[DType::F32, DType::F16, DType::BF16])
    }

    /// Mostly a float type, and never a quantised one.
    pub fn plain(&mut self) -> DType {
        let integers = Vec::from_iter(DType::ALL.into_iter().filter(|dtype| dtype.is_integer()));
        if self.one_in(4) { self.pick(&integers) } else { self.float() }
    }

    /// Any type that can be made, of those whose blocks fit `shape`.
    pub fn dtype(&mut self, shape: &[usize]) -> DType {
        let fits = |dtype: &DType| shape.last().is_some_and(|last| last.is_multiple_of(dtype.block_len()));
        let blocks = Vec::from_iter(
            DType::ALL.into_iter().filter(|dtype| dtype.is_quantised() && dtype.has_encoder()).filter(fits),
        );
        if !blocks.is_empty() && self.one_in(2) { self.pick(&blocks) } else { self.plain() }
    }

    /// `text` now and then, and otherwise nothing.
    pub fn maybe(&mut self, text: impl FnOnce(&mut Self) -> String) -> String {
        if self.one_in(2) { text(self) } else { String::new() }
    }

    fn name(&mut self, prefix: char) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// A new input or const with this `data`.
    pub fn source(&mut self, is_constant: bool, dtype: DType, shape: &[usize], data: &str) -> Value {
        let name = self.name(if is_constant { 'c' } else { 'x' });
        let (section, field) = if is_constant { (&mut self.consts, "data") } else { (&mut self.inputs, "default") };
        *section += &format!("    {name:?}: (dtype: {dtype}, shape: {shape:?}, {field}: {data}),\n");
        Value { name, dtype, shape: shape.to_vec() }
    }

    /// A new input or const whose values lie from `low` up to `high`.
    pub fn between(&mut self, dtype: DType, shape: &[usize], low: f64, high: f64) -> Value {
        let (is_constant, seed) = (self.one_in(3), self.below(1000));
        self.source(is_constant, dtype, shape, &format!("Uniform(seed: {seed}, low: {low}, high: {high})"))
    }

    /// A new input or const of values that suit its type.
    pub fn random(&mut self, is_constant: bool, dtype: DType, shape: &[usize]) -> Value {
        const AWKWARD: [&str; 12] =
            ["0", "1", "-2.5", "inf", "0.5", "-inf", "3", "NaN", "-1", "65520", "1e-3", "255.5"];
        let (seed, len) = (self.below(1000), shape.iter().product::<usize>());
        let data = match dtype {
            DType::Bool => {
                format!("Values({:?})", Vec::from_iter((0..len.min(MAX_ELEMENTS + 1)).map(|_| self.below(2))))
            }
            _ if dtype.is_integer() => format!("Normal(seed: {seed}, std: {})", self.pick(&[3, 3, 300, 100_000])),
            _ if dtype.is_float() && len <= 64 && self.one_in(12) => {
                format!("Values([{}])", Vec::from_iter((0..len).map(|_| self.pick(&AWKWARD))).join(", "))
            }
            _ => format!("Normal(seed: {seed}, std: {})", self.pick(&[0.1, 1.0, 1.0, 5.0])),
        };
        self.source(is_constant, dtype, shape, &data)
    }

    /// A new tensor, which now and then is a view of one that lies in another order.
    pub fn fresh(&mut self, dtype: DType, shape: &[usize]) -> Option<Value> {
        let is_constant = self.one_in(3);
        if shape.len() < 2 || dtype.is_quantised() || !self.one_in(4) {
            return Some(self.random(is_constant, dtype, shape));
        }
        let mut swapped = shape.to_vec();
        swapped.swap(shape.len() - 2, shape.len() - 1);
        let source = self.random(is_constant, dtype, &swapped);
        self.hidden(format!("Transpose(x: {source})"))
    }

    pub fn state(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let name = self.name('s');
        self.state += &format!("    {name:?}: (dtype: {dtype}, shape: {shape:?}),\n");
        let state = Value { name, dtype, shape: shape.to_vec() };
        // The old value joins the others, so its readers may come on either side of the Store.
        let is_output = self.one_in(4);
        self.values.push((state.clone(), is_output));
        state
    }

    /// One of the latest values, mostly, among those that `fit`.
    pub fn earlier(&mut self, fits: impl Fn(&Value) -> bool) -> Option<Value> {
        let fitting = Vec::from_iter((0..self.values.len()).rev().filter(|&index| fits(&self.values[index].0)));
        let reach = self.pick(&[1, 1, 1, 2, 4, 99]).min(fitting.len());
        let index = *fitting.get(self.below(reach)).filter(|_| !self.one_in(12))?;
        // Some values that are read stay outputs as well.
        self.values[index].1 &= self.one_in(8);
        Some(self.values[index].0.clone())
    }

    /// A value with at least one axis.
    pub fn any(&mut self) -> Option<Value> {
        self.earlier(|value| !value.shape.is_empty()).or_else(|| {
            if self.one_in(12) {
                let dtype =
                    self.pick(&Vec::from_iter(DType::QUANTISED.iter().copied().filter(|dtype| !dtype.has_encoder())));
                return Some(Value { name: format!("blocks:{dtype}"), dtype, shape: vec![12, 256] });
            }
            let mut shape = Vec::from_iter((0..self.below(4)).map(|_| self.size()));
            let last = if self.one_in(3) { self.pick(&[32, 64, 256, 256]) } else { self.size() };
            shape.push(if self.one_in(60) { 0 } else { last });
            let dtype = self.dtype(&shape);
            self.fresh(dtype, &shape).filter(|_| shape.iter().product::<usize>() <= MAX_ELEMENTS)
        })
    }

    /// An earlier value of this shape, or else a new one, mostly of the type `like`.
    pub fn shaped(&mut self, shape: &[usize], like: DType) -> Option<Value> {
        let dtype = if self.one_in(4) || like.is_quantised() { self.plain() } else { like };
        let earlier = if self.one_in(2) { self.earlier(|value| value.shape == shape) } else { None };
        earlier.or_else(|| self.fresh(dtype, shape))
    }

    /// Adds a node that only this move reads.
    pub fn hidden(&mut self, op: String) -> Option<Value> {
        let name = self.name('n');
        self.nodes += &format!("    {name:?}: {op},\n");
        let ir = self.graph(&[&name]).inline(&Default::default(), Vec::new()).ok()?;
        let node = &ir[ir.outputs.last()?.1];
        let is_small = ir.nodes().all(|(_, node)| node.layout.len() <= MAX_ELEMENTS);
        is_small.then(|| Value { name, dtype: node.dtype, shape: node.shape().current() })
    }

    /// Adds a node that later moves may read.
    pub fn node(&mut self, op: String) -> Option<Value> {
        self.hidden(op).inspect(|value| self.values.push((value.clone(), true)))
    }

    /// The same, now and then with a `dtype` of its own.
    pub fn typed(&mut self, op: &str, fields: String) -> Option<Value> {
        let dtype = if self.one_in(5) { format!(", dtype: {}", self.plain()) } else { String::new() };
        self.node(format!("{op}({fields}{dtype})"))
    }
}

#[test]
fn the_graphs_reach_every_op_and_dtype() {
    let seen = Mutex::new(std::collections::HashSet::new());
    for_graphs(1500, 10, |graph| {
        let ir = graph.inline(&Default::default(), Vec::new())?.pruned();
        seen.lock().unwrap().extend(ir.nodes().flat_map(|(_, node)| [node.kind, node.dtype.name()]));
        Ok(())
    });
    // No op computes in doubles.
    let dtypes = DType::ALL.into_iter().filter(|&dtype| dtype != DType::F64);
    let wanted = crate::ops::definitions().map(|op| op.name).chain(dtypes.map(DType::name));
    let missed: Vec<&str> = wanted.filter(|name| !seen.lock().unwrap().contains(name)).collect();
    assert!(missed.is_empty(), "{missed:?}");
}
