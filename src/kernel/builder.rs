//! Collecting one kernel's definitions and parameters.
//!
//! What is *defined* is baked into the pipeline. What is a *parameter* is not, so every size that an
//! input can change must be a parameter, or a new prompt length would need a new pipeline.
//!
//! A shader lists both kinds under `// Expects:`, and a test holds those lists to what is defined here.

use std::fmt::{Display, Write};
use std::sync::Arc;

use super::{BufferId, Derivation, Dispatch, Param, Program, Region, Scalar, Shader};
use crate::size::Size;
use crate::target::{Caps, MatrixType};

/// The cooperative matrices that a kernel multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Matrices {
    /// `KHR_cooperative_matrix`.
    Subgroup,
    /// `NV_cooperative_matrix2`.
    Workgroup(MatrixType),
    Emulated,
}

#[derive(Default)]
pub struct Kernel {
    pub(super) label: String,
    pub(super) threads: u32,
    shader: Shader,
    parts: Vec<(Shader, &'static str)>,
    defines: String,
    functions: String,
    /// Name, GLSL type and value.
    params: Vec<(String, &'static str, Param)>,
    pub(super) reads: Vec<Region>,
    pub(super) writes: Vec<Region>,
    /// As a [`Dispatch`] has it.
    pub(super) shared_output: Option<BufferId>,
    /// The least it must move through memory.
    pub bytes: Size,
    pub(super) block_types: super::decoders::BlockTypes,
    /// The name of the codebook that it reads from shared memory.
    staged_codebook: Option<&'static str>,
    /// Whether it needs lib/wide.glsl.
    pub(super) has_64_bit_values: bool,
    /// Whether its sink first hands each vector to a function `filter_results`.
    pub(super) filters_results: bool,
    uses_subgroups: bool,
    pub(super) matrices: Option<Matrices>,
    pub shared_bytes: u32,
    /// How often one thread may go round its loops, in all.
    pub loop_rounds: usize,
    pub flops: Size,
}

impl Kernel {
    /// The shared memory to leave for what an epilogue may declare.
    pub(super) const EPILOGUE_BYTES: u32 = 4096;

    pub fn new(shader: Shader, label: impl Into<String>, threads: u32) -> Self {
        let (defines, functions) = (String::with_capacity(2048), String::with_capacity(2048));
        Self {
            label: label.into(),
            threads,
            shader,
            defines,
            functions,
            params: Vec::with_capacity(32),
            ..Self::default()
        }
    }

    pub fn define(&mut self, name: &str, value: impl Display) -> &mut Self {
        _ = writeln!(self.defines, "#define {name} {value}");
        self
    }

    /// A condition for `#if`. One that is never set is false.
    pub fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        self.define(name, u8::from(is_set))
    }

    pub fn uint(&mut self, name: &str, value: impl Into<Size>) -> &mut Self {
        self.param(name, "uint", Param::Word(value.into()))
    }

    /// A size that the shader adds to what may be negative.
    pub fn signed(&mut self, name: &str, value: Size) -> &mut Self {
        self.param(name, "int", Param::Word(value))
    }

    /// A word of `glsl_type` that the host works out from the values of `sizes`, whenever those change.
    pub fn derived(
        &mut self,
        name: &str,
        glsl_type: &'static str,
        sizes: &[Size],
        word: impl Fn(&[usize]) -> u32 + Send + Sync + 'static,
    ) -> &mut Self {
        self.param(name, glsl_type, Param::Derived(sizes.into(), Derivation(Arc::new(word))))
    }

    pub fn int(&mut self, name: &str, value: i32) -> &mut Self {
        self.signed(name, Size::signed(value.into()))
    }

    /// A number of any kind.
    pub fn number(&mut self, name: &str, value: f64, scalar: Scalar) -> &mut Self {
        match scalar {
            Scalar::Float => self.float(name, value),
            Scalar::Int => self.int(name, value as i32),
            Scalar::Int64 => {
                let value = value as i64;
                self.int(&format!("{name}_low"), value as i32).int(&format!("{name}_high"), (value >> 32) as i32);
                self.define(name, format_args!("Int64(uvec2({name}_low, {name}_high))"))
            }
        }
    }

    pub fn float(&mut self, name: &str, value: f64) -> &mut Self {
        self.param(name, "float", Param::Word(Size::signed((value as f32).to_bits().into())))
    }

    /// A size that `quotient` and `take` in lib/common.glsl can divide by with one multiplication.
    pub fn divisor(&mut self, name: &str, value: impl Into<Size>) -> &mut Self {
        let value = value.into().max(1);
        self.uint(&format!("{name}_value"), value).param(
            &format!("{name}_reciprocal"),
            "uint",
            Param::Reciprocal(value),
        );
        self.define(name, format_args!("Divisor({name}_value, {name}_reciprocal)"))
    }

    /// An array of `glsl_type`, each of whose `values` is declared by `declare`.
    pub fn array<T>(
        &mut self,
        name: &str,
        glsl_type: &str,
        values: impl IntoIterator<Item = T>,
        declare: impl for<'k> Fn(&'k mut Self, &str, T) -> &'k mut Self,
    ) -> &mut Self {
        let mut names = Vec::new();
        for (index, value) in values.into_iter().enumerate() {
            names.push(format!("{name}_{index}"));
            declare(self, &names[index], value);
        }
        self.define(name, format_args!("{glsl_type}[]({})", names.join(", ")))
    }

    /// The address of a word that the kernel sets, with `report`, to fail the run.
    pub fn status(&mut self, name: &str, status: BufferId) -> &mut Self {
        self.param(name, "Address", Param::Address(status, Size::ZERO))
    }

    pub(super) fn param(&mut self, name: &str, glsl_type: &'static str, value: Param) -> &mut Self {
        self.params.push((name.to_owned(), glsl_type, value));
        self
    }

    pub(super) fn function(&mut self, glsl: impl AsRef<str>) {
        self.functions += glsl.as_ref();
    }

    /// Includes one of [`Program::INCLUDES`] here, for the functions that are generated after it to call.
    pub fn declare(&mut self, include: Shader) {
        self.function(format!("#include \"{}\"\n", include.name));
    }

    /// Puts `part` before the shader, with `side` in place of each `SIDE` in it.
    pub fn include(&mut self, part: Shader, side: &'static str) -> &mut Self {
        self.parts.push((part, side));
        self
    }

    /// Holds subgroups to the target's size, if it has one, and defines `SUBGROUP_SIZE`.
    pub fn use_subgroups(&mut self) -> &mut Self {
        self.uses_subgroups = true;
        self
    }

    /// Has shaders/quant/staged_codebook.glsl hold the codebook of what it reads so far, if that is one and there is room.
    pub(super) fn stage_codebook(&mut self, caps: &Caps) {
        let [codebook] = super::decoders::codebooks(&self.block_types)[..] else { return };
        let bytes = self.shared_bytes + codebook.bytes.len() as u32;
        if !caps.is_cpu && bytes + Self::EPILOGUE_BYTES <= caps.shared_bytes {
            (self.staged_codebook, self.shared_bytes) = (Some(codebook.name), bytes);
        }
    }

    pub fn use_integer_dots(&mut self) -> &mut Self {
        self.use_subgroups().flag("HAS_INTEGER_DOTS", true)
    }

    pub fn use_workgroup_matrices(&mut self, kind: MatrixType) -> &mut Self {
        self.matrices = Some(Matrices::Workgroup(kind));
        self.use_subgroups().flag("HAS_WORKGROUP_MATRICES", true).flag("MATRIX_IS_BF16", kind == MatrixType::BF16)
    }

    /// Turns on subgroups' matrices of `kind`, with the sides of the target's shape.
    pub fn use_subgroup_matrices(&mut self, caps: &Caps, kind: MatrixType) -> &mut Self {
        self.matrices = Some(if caps.emulates_fragments { Matrices::Emulated } else { Matrices::Subgroup });
        if let Some(shape) = caps.subgroup_matrix(kind).filter(|_| !caps.emulates_fragments) {
            self.define("MATRIX_M", shape.m).define("MATRIX_N", shape.n).define("MATRIX_K", shape.k).use_subgroups();
        }
        if let Some((.., k)) = caps.byte_matrices.filter(|_| kind == MatrixType::I8) {
            self.define("MATRIX_BYTES", k);
        }
        self.flag("EMULATES_FRAGMENTS", caps.emulates_fragments).flag("MATRIX_IS_BF16", kind == MatrixType::BF16)
    }

    /// Prepares `next_item` in lib/common.glsl, and gives the count of workgroups.
    pub fn one_thread_for_each(&mut self, items: Size) -> Size {
        self.flag("HAS_ITEMS", true).uint("ITEMS", items);
        items.div_ceil(self.threads as usize)
    }

    /// Prepares lib/lanes.glsl to combine the values of `lanes` neighbouring threads.
    pub fn use_lanes(&mut self, caps: &Caps, lanes: u32) -> &mut Self {
        if lanes > caps.subgroup_size.unwrap_or(1) {
            self.shared_bytes += 4 * self.threads;
        }
        self.uses_subgroups |= lanes > 1;
        self.define("LANES", lanes)
    }

    pub(super) fn finish(mut self, caps: &Caps, workgroups: Size) -> Dispatch {
        let subgroup_size = caps.subgroup_size.filter(|_| self.uses_subgroups);
        self.define("THREADS", self.threads).define("SUBGROUP_SIZE", subgroup_size.unwrap_or(1));
        self.flag("KEEPS_INF_AND_NAN", caps.keeps_inf_and_nan).flag("IS_CPU", caps.is_cpu);
        self.flag("NATIVE_INT64", caps.int64).flag("NATIVE_BYTES", caps.byte_storage);
        self.flag("HAS_MATRICES", self.matrices.is_some());
        self.flag("EXACT_F16", caps.exact_f16).flag("SHARED_FLOAT_MODES", caps.shared_float_modes);

        let codebooks = super::decoders::codebooks(&self.block_types);
        // Addresses come first, which aligns them. The header is two words, and the spill's address two more.
        self.params.sort_by_key(|(_, _, value)| value.buffer().is_none());
        let size = |value: &Param| if value.buffer().is_none() { 4 } else { 8 };
        let fitting = |header_bytes: u32| {
            let mut end = header_bytes;
            let fits = |(_, _, value): &&(_, _, Param)| {
                end += size(value);
                end <= caps.push_constant_bytes
            };
            self.params.iter().take_while(fits).count()
        };
        let all_fit = codebooks.is_empty() && fitting(8) == self.params.len();
        let pushed_count = if all_fit { self.params.len() } else { fitting(16) };
        let (pushed, spilled) = self.params.split_at(pushed_count);

        type Params = [(String, &'static str, Param)];
        let fields = |params: &Params| {
            let field = |(name, kind, _): &(String, &str, Param)| {
                format!(" {} {name}_;", if *kind == "Address" { "AddressBits" } else { kind })
            };
            params.iter().map(field).collect::<String>()
        };
        let aliases = |params: &Params, owner: &str| {
            params.iter().map(|(name, kind, _)| format!("#define {name} {kind}({owner}.{name}_)\n")).collect::<String>()
        };
        let mut prelude = format!("#version 460\n{}#define PUSHED{}\n", self.defines, fields(pushed));
        if !all_fit {
            let (tables, table_aliases) = super::decoders::declarations(&codebooks, self.staged_codebook);
            prelude += &format!("#define HAS_SPILL 1\n#define SPILLED{}\n{table_aliases}", tables + &fields(spilled));
            prelude += &aliases(spilled, "push.spill");
        }
        prelude += &aliases(pushed, "push");
        prelude += "#include \"lib/common.glsl\"\n";
        if self.has_64_bit_values {
            prelude += "#define HAS_INT64 1\n#include \"lib/wide.glsl\"\n";
        }
        if self.staged_codebook.is_some() {
            prelude += "#define HAS_CODEBOOK 1\n#include \"quant/staged_codebook.glsl\"\n";
        }
        prelude += &super::decoders::prelude(&self.block_types);
        prelude += &self.functions;

        let values = |params: &Params| Vec::from_iter(params.iter().map(|param| param.2.clone()));
        let tables = codebooks.iter().map(|codebook| Param::Table(codebook.bytes));
        let (pushed, spilled) = (values(pushed), tables.chain(values(spilled)).collect());
        let Self { label, parts, shader, threads, shared_bytes, reads, writes, shared_output, flops, bytes, .. } = self;
        let program = Arc::new(Program { label, prelude, parts, shader, threads, shared_bytes, subgroup_size });
        Dispatch { program, pushed, spilled, workgroups, reads, writes, shared_output, flops, bytes }
    }
}
