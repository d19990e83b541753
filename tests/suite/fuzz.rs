//! Seeded fuzzers. Whatever the input, the answer is a result or an error that prints, and never a panic.
//!
//! For a long run, `GRAPHRUN_FUZZ=N` makes each N times as long, and `GRAPHRUN_SEED` starts it elsewhere.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use graphrun::{Graph, Result, Target, Tensors};

use crate::samples;
use crate::support::{edited, h200, tiers};

struct Random(u64);

impl Random {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.0 >> 33) as usize % count
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }
}

/// Tries `cases` inputs, and reports the shortest for each kind of panic. Some must be accepted, and some not.
fn fuzz(cases: u64, make: impl Fn(&mut Random) -> Vec<u8>, attempt: impl Fn(&[u8]) -> Result<()>) {
    let number = |name| std::env::var(name).map_or(1, |value| value.parse::<u64>().unwrap());
    let (mut random, cases) = (Random(number("GRAPHRUN_SEED")), cases * number("GRAPHRUN_FUZZ"));
    let (mut accepted, mut panics) = (0, BTreeMap::<String, Vec<u8>>::new());
    for _ in 0..cases {
        let input = make(&mut random);
        match catch_unwind(AssertUnwindSafe(|| attempt(&input).map_err(|error| error.to_string()))) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(report)) => assert!(!report.contains('\x1b'), "{report:?}"),
            Err(panic) => {
                let message = panic.downcast_ref::<&str>().map(|&text| text.to_owned());
                let message = message.or(panic.downcast_ref().cloned()).unwrap_or_default();
                let shortest = panics.entry(message.replace(char::is_numeric, "")).or_insert(input.clone());
                *shortest = std::cmp::min_by_key(shortest.clone(), input, Vec::len);
            }
        }
    }
    println!("{accepted} of {cases} were accepted");
    let findings: String =
        panics.iter().map(|(message, input)| format!("{message}\n{}\n\n", input.escape_ascii())).collect();
    assert!(findings.is_empty(), "{findings}");
    assert!(accepted > 0 && accepted < cases);
}

#[rustfmt::skip]
const NUMBERS: [&str; 36] = [
    "0", "0", "1", "1", "2", "3", "4", "7", "8", "9", "16", "32", "33", "64", "256", "257", "4096", "-1", "-2", "0.5",
    "46341", "65535", "65536", "16777217", "1073741824", "2147483647", "2147483648", "4294967296", "1e12",
    "281474976710656", "9007199254740992", "-9007199254740992", "1e300", "inf", "-inf", "NaN",
];
const DTYPES: [&str; 10] = ["F32", "F16", "BF16", "I32", "U8", "Bool", "Q8_0", "Q4_K", "Q2_K", "Float"];

#[test]
fn expressions() {
    let tokens = [
        "+", "-", "*", "/", "//", "%", "(", ")", ",", " ", "min(", "max(", "sqrt(", "p", "é", ".", "e", "_", "\x1b",
        "<", "<=", "==", "!", "&&", "||", "if(", "true",
    ];
    let make = |random: &mut Random| {
        let token =
            |random: &mut Random| if random.below(3) == 0 { *random.pick(&NUMBERS) } else { *random.pick(&tokens) };
        (0..random.below(9)).map(|_| token(random)).collect::<String>().into()
    };
    let text = r#"(version: 1, params: { "p": 3 }, inputs: { "x": (dtype: F32, shape: ["n"]) }, outputs: ["x"])"#;
    let graph = Graph::parse(text).unwrap();
    fuzz(3000, make, |input| {
        graph.clone().set("n", String::from_utf8_lossy(input))?.plan(&Target::portable()).map(drop)
    });
}

#[test]
fn tensor_files() {
    let files = samples::all();
    let make = |random: &mut Random| {
        let mut file = random.pick(&files).clone();
        for _ in 0..1 + random.below(3) {
            let at = random.below(file.len());
            let bytes = match random.below(5) {
                0 => vec![random.below(256) as u8],
                1 => vec![*random.pick(b"0129-,()[]{}'\"<>|fiubOSUMxeL_ ")],
                2 => random.pick(&NUMBERS).bytes().collect(),
                3 => (random.below(41) as u32).to_le_bytes().into(),
                _ => (1u64 << random.below(64)).wrapping_sub(random.below(3) as u64).to_le_bytes().into(),
            };
            let end = (at + bytes.len()).min(file.len());
            file.splice(at..end, bytes);
        }
        file
    };
    fuzz(3000, make, |input| {
        samples::read(input).map(|tensors| tensors.iter().for_each(|(_, tensor)| drop(tensor.to_f32())))
    });
}

/// Plans for each target and prints that, and evaluates the graph if it is small.
fn plan_everywhere(targets: &[Target], text: &[u8]) -> Result<()> {
    let graph = Graph::parse(&String::from_utf8_lossy(text))?;
    let plans: Vec<_> = targets.iter().map(|target| graph.plan(target)).collect();
    for plan in plans {
        let plan = plan?;
        let _ = (plan.to_string(), plan.to_json(), plan.to_dot());
    }
    let plan = graph.plan(&Target::portable().without_fusion())?;
    let is_small = |number: &str| number.parse::<f64>().is_ok_and(|number| number < 300.0);
    let numbers =
        graph.text().split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.starts_with(char::is_numeric));
    if numbers.into_iter().all(is_small) && plan.device_bytes() < 1 << 16 {
        graph.reference(&Tensors::new())?;
    }
    Ok(())
}

fn targets() -> Vec<Target> {
    let roomy =
        edited(&h200(), &[("max_tensor_bytes", "4294967295"), ("memory_bytes", "None"), ("max_loop_rounds", "None")]);
    [&tiers()[..], &[roomy]].concat()
}

/// One node of each op. A capital letter is a size, the same throughout; `#` is any number, and `$` a dtype.
#[rustfmt::skip]
const NODES: [(&[&str], &str); 33] = [
    (&["A, B, C"], r#"Reshape(x: "0", shape: [C, -1, #])"#),
    (&["A, B, C"], r#"Permute(x: "0", axes: [2, 0, 1])"#),
    (&["A, B"], r#"Slice(x: "0", axis: #, start: #, end: #, step: #)"#),
    (&["A, B"], r#"Slice(x: "0", axis: 0, step: #)"#),
    (&["A, 1"], r#"Expand(x: "0", shape: [C, A, B])"#),
    (&["A, B"], r#"Cpy(x: "0", dtype: $)"#),
    (&["A, B", "C, B"], r#"Concat(xs: ["0", "1", "0"], axis: 0)"#),
    (&["A, B"], r#"Pad(x: "0", before: [#, #], after: [#, #], value: #)"#),
    (&["A, B"], r#"Pad(x: "0", before: [0, #], after: [#, 1], mode: Reflect)"#),
    (&["A, B"], r#"Pad(x: "0", before: [0, #], after: [#, 1], mode: Edge)"#),
    (&["A, B", "I32 C, D"], r#"Gather(x: "0", indices: "1", axis: #)"#),
    (&["C, B"], r#"Store(into: "s", x: "0", axis: 0, at: #)"#),
    (&["C, B", "I32 1"], r#"Store(into: "s", x: "0", axis: 0, at: "1")"#),
    (&["A, 1", "B", "Bool A, B"], r#"Where(cond: "2", a: "0", b: "1")"#),
    (&["A, B"], r#"Pow(a: "0", b: #)"#),
    (&["A, B"], r#"Clamp(x: "0", min: #, max: #)"#),
    (&["A, B, C"], r#"Mean(x: "0", axes: [0, #], keep: true)"#),
    (&["A, B, C"], r#"ArgMax(x: "0", axis: #)"#),
    (&["A, B, C"], r#"Softmax(x: "0", axis: #)"#),
    (&["A, B", "B"], r#"LayerNorm(x: "0", w: "1", bias: "1", eps: #)"#),
    (&["A, B, C, D", "B"], r#"GroupNorm(x: "0", groups: #, w: "1")"#),
    (&["A, B, C, D", "B"], r#"BatchNorm(x: "0", mean: "1", var: "1")"#),
    (&["D, A, B", "B, C"], r#"MatMul(a: "0", b: "1")"#),
    (&["A, B", "C, B", "C"], r#"Linear(x: "0", w: "1", bias: "2")"#),
    (&["A, B, C, D", "E, B, F, #"], r#"Conv2d(x: "0", w: "1", stride: #, pad: #, dilation: #)"#),
    (&["A, B, C, D", "B, 1, E, F"], r#"Conv2d(x: "0", w: "1", pad: [#, #], groups: B)"#),
    (&["A, B, C, D", "B, E, F, #"], r#"ConvTranspose2d(x: "0", w: "1", stride: #, pad: #, dilation: #)"#),
    (&["A, B, C, D", "E, B, 3, 3", r#"A, "18 * F", C, D"#], r#"DeformConv2d(x: "0", w: "1", offset: "2", pad: 1)"#),
    (&["A, B, C, D"], r#"MaxPool2d(x: "0", kernel: [#, #], stride: #, pad: #)"#),
    (&["A, B, C, D"], r#"Resize(x: "0", size: [#, #], align_corners: true)"#),
    (&["A, B, C", "I32 B"], r#"Rope(x: "0", pos: "1", theta: #)"#),
    (&["A, B, C, D", "A, 1, E, D", "A, 1, E, F"], r#"Attention(q: "0", k: "1", v: "2", causal: true, at: #)"#),
    (&["A, B, C, D", "A, B, E, D", "C, E"], r#"Attention(q: "0", k: "1", v: "1", mask: "2", scale: #)"#),
];

/// A graph of one of [`NODES`] at any sizes. Its operands may be constant or broadcast, and it may have an epilogue.
fn extreme_node(random: &mut Random) -> String {
    let number = |random: &mut Random| match random.below(4) {
        0 => *random.pick(&NUMBERS),
        1 => *random.pick(&NUMBERS[..17]),
        _ => *random.pick(&NUMBERS[2..6]),
    };
    let (sizes, common) = ([(); 6].map(|()| number(random)), *random.pick(&DTYPES[..3]));
    let fill = |template: &str, random: &mut Random| -> String {
        let letters = template.char_indices().map(|(at, c)| match c {
            'A'..='F' if !template[at + 1..].starts_with(char::is_alphanumeric) => sizes[c as usize - 'A' as usize],
            '#' => number(random),
            '$' => *random.pick(&DTYPES),
            _ => &template[at..=at],
        });
        letters.collect()
    };
    let &(operands, node) = random.pick(&NODES);
    let [mut inputs, mut consts, mut nodes] = [const { String::new() }; 3];
    for (index, operand) in operands.iter().enumerate() {
        let any = if random.below(4) == 0 { *random.pick(&DTYPES) } else { common };
        let (dtype, shape) =
            operand.split_once(' ').filter(|(first, _)| DTYPES.contains(first)).unwrap_or((any, operand));
        let shape = fill(shape, random);
        match random.below(5) {
            0 => consts += &format!(r#""{index}": (dtype: {dtype}, shape: [{shape}], data: Zeros),"#),
            1 => {
                inputs += &format!(r#""one{index}": (dtype: {dtype}, shape: [], default: Zeros),"#);
                nodes += &format!(r#""{index}": Expand(x: "one{index}", shape: [{shape}]),"#);
            }
            _ => inputs += &format!(r#""{index}": (dtype: {dtype}, shape: [{shape}], default: Zeros),"#),
        }
    }
    let state =
        if node.starts_with("Store") { fill(r#""s": (dtype: $, shape: [A, B])"#, random) } else { String::new() };
    let (node, last) = (fill(node, random), random.pick(&["y", "y", "relu", "sum"]));
    format!(
        r#"(version: 1, inputs: {{ {inputs} }}, consts: {{ {consts} }}, state: {{ {state} }}, outputs: ["{last}"],
            nodes: {{ {nodes} "y": {node}, "relu": Relu(x: "y"), "sum": Sum(x: "relu") }})"#
    )
}

#[test]
fn every_op_at_extreme_sizes() {
    let targets = targets();
    fuzz(3000, |random| extreme_node(random).into(), |text| plan_everywhere(&targets, text));
}

#[test]
fn mutated_graph_text() {
    let block = r#"(version: 1, params: { "n": 2 }, inputs: { "x": (dtype: F32, shape: ["n"], default: Values([1, 2])) },
        blocks: { "b": (inputs: ["x"], params: { "g": "n" }, state: { "s": (dtype: F16, shape: [2]) }, outputs: ["y", "x"],
            nodes: { "h": Scale(x: "s", by: "g + i"), "y": Store(into: "s", x: "x", axis: 0, at: 0) }) },
        nodes: { "all": Repeat(block: "b", times: 3, carry: 1, inputs: { "x": "x" }, params: { "g": 1 }, weights: "m:{i}.") },
        outputs: ["all.y", "all"])"#;
    let shipped =
        ["deform_conv", "lora_merge"].map(|name| std::fs::read_to_string(format!("graphs/{name}.ron")).unwrap());
    let make = |random: &mut Random| {
        let text = [block, block, &shipped[0], &shipped[1], &extreme_node(random)][random.below(5)].to_owned();
        let is_word = |c: &char| c.is_alphanumeric() || *c == '_';
        let characters: Vec<char> = text.chars().collect();
        let mut tokens: Vec<String> =
            characters.chunk_by(|a, b| is_word(a) && is_word(b)).map(String::from_iter).collect();
        for _ in 0..1 + random.below(2) {
            let words: Vec<usize> =
                (0..tokens.len()).filter(|&at| tokens[at].starts_with(char::is_alphanumeric)).collect();
            let (word, other, anywhere) = (*random.pick(&words), *random.pick(&words), random.below(tokens.len()));
            let odd = [
                "", "Some()", "None", "()", "[]", "{}", "'c'", "r#a", "b\"a\"", "\"", "/*", "é", "\r", "\x1b", ":", ".",
            ];
            match random.below(5) {
                0 => tokens[word] = tokens[other].clone(),
                1 => tokens[word] = random.pick(&NUMBERS).to_string(),
                2 => tokens[word] = random.pick(&odd).to_string(),
                3 => tokens[anywhere] = random.pick(&odd).to_string(),
                _ => drop(tokens.drain(anywhere..(anywhere + random.below(12)).min(tokens.len()))),
            }
        }
        tokens.concat().into()
    };
    let targets = targets();
    fuzz(2000, make, |text| plan_everywhere(&targets, text));
}
