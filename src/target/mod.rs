//! What a device can do, as plain data: all that the planner knows of it.

mod migration;
pub(crate) mod problem;
mod tuned;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};
use crate::tensor::DType;
use crate::{io, limits};
pub(crate) use tuned::TunedKernels;

const PROFILE_VERSION: u32 = 1;

/// A device's limits and features. A stored profile is this struct in RON, so a field that is
/// added later needs a `#[serde(default)]` that leaves older profiles' plans possible.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename = "Target", deny_unknown_fields)]
pub(crate) struct Caps {
    pub version: u32,
    /// For display only.
    pub name: String,
    /// Along the first two axes of a dispatch.
    pub max_workgroups: (u32, u32),
    pub max_threads: u32,
    pub shared_bytes: u32,
    pub push_constant_bytes: u32,
    pub max_tensor_bytes: u64,
    pub memory_bytes: Option<u64>,
    /// lavapipe leaves a shader's loops, with no error, after this many rounds in all.
    pub max_loop_rounds: Option<u32>,
    /// How many workgroups it takes to keep every part of the device busy.
    pub compute_units: u32,
    /// Whether it is a software driver, for which a workgroup is a loop on one core.
    #[serde(default)]
    pub is_cpu: bool,
    /// How many registers a thread can have before it spills or its compute unit runs short of waves. With none,
    /// kernels take as many as suit NVIDIA.
    #[serde(default)]
    pub register_budget: Option<u32>,
    /// Present where subgroups can be held to one size, and can shuffle.
    pub subgroup_size: Option<u32>,
    /// Whether a matmul may read bf16 and strided operands in place.
    pub direct_operands: bool,
    /// Whether a shader can ask that infinities and NaN survive arithmetic.
    pub keeps_inf_and_nan: bool,
    /// Whether the device's own conversions to f16 round to nearest even and keep subnormals.
    pub exact_f16: bool,
    /// Whether a shader that asks for those must ask the same for f32.
    #[serde(default)]
    pub shared_float_modes: bool,
    /// Whether a workgroup can be made to see what others of the same dispatch have written.
    #[serde(default)]
    pub coherent_workgroups: bool,
    /// Whether one instruction takes the dot product of four signed bytes. A CPU driver may only emulate that.
    #[serde(default)]
    pub integer_dots: bool,
    /// Whether it has `shaderInt64`. Without, an address is two words. It changes no plan, and neither does the next.
    #[serde(default = "was_required")]
    pub int64: bool,
    /// Whether it can load and store single bytes. Without, a store of one takes two atomics.
    #[serde(default = "was_required")]
    pub byte_storage: bool,
    /// `KHR_cooperative_matrix` shapes that sum in f32.
    pub subgroup_matrices: Vec<MatrixShape>,
    /// The m, n and k of one that sums products of signed bytes in 32 bits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub byte_matrices: Option<(u32, u32, u32)>,
    /// Whether threads hold the elements of the former as shaders/lib/fragments.glsl says.
    #[serde(default)]
    pub quad_matrices: bool,
    /// `NV_cooperative_matrix2`, with all of its features.
    pub workgroup_matrices: Option<WorkgroupMatrices>,
    /// For some problems, the kernel to use in place of the one that the planner ranks first.
    #[serde(default, skip_serializing_if = "TunedKernels::is_empty")]
    pub tuned: TunedKernels,
    /// Such a table with keys of text. Reading a profile moves it into `tuned`.
    #[serde(default, skip_serializing)]
    pub choices: BTreeMap<String, String>,
    /// For tests: whether shaders/lib/emulated_fragments.glsl stands in for matrix units.
    #[serde(skip)]
    pub emulates_fragments: bool,
}

/// For what a profile leaves out if it was written when every device had to have that.
fn was_required() -> bool {
    true
}

/// A kind of operand that matrix units take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum MatrixType {
    F16,
    BF16,
    /// Signed bytes. Up to the matrices themselves, kernels move and count them in pairs, as if those were `F16`.
    I8,
}

impl MatrixType {
    pub fn of(dtype: DType) -> Option<Self> {
        [Self::F16, Self::BF16].into_iter().find(|kind| kind.dtype() == dtype)
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::F16 | Self::I8 => DType::F16,
            Self::BF16 => DType::BF16,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MatrixShape {
    pub dtype: MatrixType,
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkgroupMatrices {
    pub reserved_shared_bytes: u32,
    pub max_side: u32,
    /// For a number of threads, the shape of which a matmul's must be a multiple.
    pub granules: Vec<(u32, MatrixShape)>,
}

impl Caps {
    /// A good size for a workgroup that has no reason to want another.
    pub fn usual_threads(&self) -> u32 {
        if self.max_threads >= 256 { 256 } else { 128 }
    }

    /// How many threads it takes to keep the device busy.
    pub fn busy_threads(&self) -> usize {
        self.compute_units as usize * 1024
    }

    /// `rounds`, or as many as a kernel's main loop can have where the driver limits loops.
    pub fn max_rounds(&self, rounds: usize) -> usize {
        /// A round may have this many smaller loops in it.
        const INNER_LOOPS: usize = 4;
        self.max_loop_rounds.map_or(rounds, |limit| rounds.min(limit as usize / INNER_LOOPS).max(1))
    }

    /// Whether a thread can afford `count` registers.
    pub fn has_registers(&self, count: u32) -> bool {
        self.register_budget.is_none_or(|budget| count <= budget)
    }

    /// Whether kernels should use integer dot products.
    pub fn has_integer_dots(&self) -> bool {
        self.integer_dots && self.subgroup_size.is_some_and(|size| size >= 4) && !self.is_cpu
    }

    /// The largest matmul of `kind` that a subgroup can do at once, among the shapes our kernels can use.
    pub fn subgroup_matrix(&self, kind: MatrixType) -> Option<MatrixShape> {
        let subgroup = self.subgroup_size?;
        let is_usable = |shape: &MatrixShape| {
            shape.dtype == kind
                && shape.m <= subgroup
                && [shape.m, shape.n, shape.k].iter().all(|side| matches!(side, 8 | 16))
        };
        let bytes = self.byte_matrices.map(|(m, n, k)| MatrixShape { dtype: MatrixType::I8, m, n, k: k.max(16) / 2 });
        let floats = self.subgroup_matrices.iter().copied().filter(|shape| shape.dtype != MatrixType::I8);
        floats.chain(bytes).filter(is_usable).max_by_key(|shape| (shape.m, shape.n, shape.k))
    }

    /// Whether threads can fill the fragments of matrices of `kind` themselves.
    pub fn has_fragments(&self, kind: MatrixType) -> bool {
        let is_square = |shape: MatrixShape| [shape.m, shape.n, shape.k] == [16; 3];
        let has_layout = self.quad_matrices && self.subgroup_size == Some(32);
        let has_units = has_layout && self.subgroup_matrix(kind).is_some_and(is_square);
        kind != MatrixType::I8 && (self.emulates_fragments || has_units)
    }

    /// Whether `threads` threads can multiply an `m` × `k` by a `k` × `n` matrix of `kind` together.
    pub fn has_workgroup_matrix(&self, kind: MatrixType, threads: u32, m: u32, n: u32, k: u32) -> bool {
        self.workgroup_matrices.as_ref().is_some_and(|matrices| {
            let fits = |&(count, shape): &(u32, MatrixShape)| {
                let divides = m.is_multiple_of(shape.m) && n.is_multiple_of(shape.n) && k.is_multiple_of(shape.k);
                count == threads && shape.dtype == kind && divides
            };
            self.subgroup_size.is_some() && m.max(n).max(k) <= matrices.max_side && matrices.granules.iter().any(fits)
        })
    }

    /// The shared memory that the driver keeps for itself in a kernel with workgroup matrices.
    pub fn reserved_shared_bytes(&self) -> u32 {
        self.workgroup_matrices.as_ref().map_or(0, |matrices| matrices.reserved_shared_bytes)
    }

    fn check(&self) -> Result<()> {
        let subgroup = self.subgroup_size.unwrap_or(1);
        let rules = [
            (self.max_workgroups.0 > 0 && self.max_workgroups.1 > 0, "max_workgroups must be at least (1, 1)"),
            (self.max_threads >= 128, "max_threads must be at least 128"),
            (self.shared_bytes >= 16384, "shared_bytes must be at least 16384"),
            ((128..=256).contains(&self.push_constant_bytes), "push_constant_bytes must be from 128 to 256"),
            ((256..1 << 32).contains(&self.max_tensor_bytes), "max_tensor_bytes must be at least 256 and under 4 GiB"),
            ((1..=1 << 16).contains(&self.compute_units), "compute_units must be from 1 to 65536"),
            (self.register_budget.is_none_or(|budget| budget >= 128), "register_budget must be at least 128"),
            (subgroup.is_power_of_two() && subgroup <= 128, "subgroup_size must be a power of two up to 128"),
            (self.reserved_shared_bytes() <= self.shared_bytes, "reserved_shared_bytes must be within shared_bytes"),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(invalid!("{}", rule.1)))
    }
}

/// What a plan is made for: a device's capabilities, and which of them may be used.
///
/// ```
/// use graphrun::Target;
/// let portable = Target::portable();
/// assert_eq!(portable.name(), "portable");
/// assert_eq!(Target::parse(&portable.to_ron())?, portable);
///
/// let h200 = Target::load("tests/targets/h200.ron")?;
/// assert_ne!(h200.clone().without_workgroup_matrices(), h200.without_subgroup_matrices().without_fusion());
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub(crate) caps: Caps,
    pub(crate) fuses: bool,
}

impl Target {
    /// What every supported device can do. It never changes, and needs no driver.
    pub fn portable() -> Self {
        Self::new(Caps {
            version: PROFILE_VERSION,
            name: "portable".to_owned(),
            max_workgroups: (65535, 65535),
            max_threads: 128,
            shared_bytes: 16384,
            push_constant_bytes: 128,
            max_tensor_bytes: 1 << 30,
            memory_bytes: None,
            max_loop_rounds: None,
            compute_units: 16,
            is_cpu: false,
            register_budget: None,
            subgroup_size: None,
            direct_operands: false,
            keeps_inf_and_nan: false,
            exact_f16: false,
            shared_float_modes: false,
            coherent_workgroups: false,
            integer_dots: false,
            int64: false,
            byte_storage: false,
            subgroup_matrices: Vec::new(),
            byte_matrices: None,
            quad_matrices: false,
            workgroup_matrices: None,
            tuned: TunedKernels::default(),
            choices: BTreeMap::new(),
            emulates_fragments: false,
        })
    }

    /// Reads a profile that [`to_ron`](Self::to_ron) or `graphrun devices --dump` wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&io::read_text(path, limits::TEXT_BYTES as u64)?).map_err(|error| error.context(path.display()))
    }

    /// Reads a profile from its text.
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename = "Target")]
        struct Versioned {
            version: u32,
        }
        let options = ron::Options::default().with_default_extension(ron::extensions::Extensions::IMPLICIT_SOME);
        let malformed = |cause| invalid!("this is not a target profile: {cause}");
        match options.from_str::<Versioned>(text).map_err(malformed)?.version {
            PROFILE_VERSION => {}
            version => return Err(invalid!("this profile is of version {version}, and this graphrun reads version 1")),
        }
        let mut caps: Caps = options.from_str(text).map_err(malformed)?;
        for (key, kernel) in std::mem::take(&mut caps.choices) {
            let problems = migration::problems(&key).unwrap_or_default();
            caps.tuned.kernels.extend(problems.into_iter().map(|problem| (problem, kernel.clone())));
        }
        caps.check().map(|()| Self::new(caps))
    }

    /// The capabilities as a profile, which every later release can read.
    pub fn to_ron(&self) -> String {
        let style = ron::ser::PrettyConfig::new().depth_limit(3).compact_structs(false).new_line("\n");
        ron::ser::to_string_pretty(&self.caps, style).unwrap_or_default() + "\n"
    }

    /// `portable`, or the name of a device.
    pub fn name(&self) -> &str {
        &self.caps.name
    }

    /// The same target, with every node and inserted copy left as a step of its own.
    #[must_use]
    pub fn without_fusion(self) -> Self {
        Self { fuses: false, ..self }
    }

    /// The same target without `NV_cooperative_matrix2`, which leaves `KHR_cooperative_matrix`.
    #[must_use]
    pub fn without_workgroup_matrices(mut self) -> Self {
        self.caps.workgroup_matrices = None;
        self
    }

    /// The same target without `KHR_cooperative_matrix`'s subgroup-wide matmuls.
    #[must_use]
    pub fn without_subgroup_matrices(mut self) -> Self {
        self.caps.subgroup_matrices.clear();
        (self.caps.byte_matrices, self.caps.quad_matrices) = (None, false);
        self
    }

    /// The same target without its table of tuned kernels.
    #[must_use]
    pub fn without_tuning(mut self) -> Self {
        self.caps.tuned.kernels.clear();
        self
    }

    pub(crate) fn new(caps: Caps) -> Self {
        Self { caps, fuses: true }
    }

    /// What both this target and `device` can do.
    #[cfg(feature = "runtime")]
    pub(crate) fn narrowed(&self, device: &Caps) -> Self {
        fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        let wanted = &self.caps;
        let caps = Caps {
            max_workgroups: (
                wanted.max_workgroups.0.min(device.max_workgroups.0),
                wanted.max_workgroups.1.min(device.max_workgroups.1),
            ),
            max_threads: wanted.max_threads.min(device.max_threads),
            shared_bytes: wanted.shared_bytes.min(device.shared_bytes),
            push_constant_bytes: wanted.push_constant_bytes.min(device.push_constant_bytes),
            max_tensor_bytes: wanted.max_tensor_bytes.min(device.max_tensor_bytes),
            memory_bytes: least(wanted.memory_bytes, device.memory_bytes),
            max_loop_rounds: least(wanted.max_loop_rounds, device.max_loop_rounds),
            subgroup_size: wanted.subgroup_size.filter(|_| wanted.subgroup_size == device.subgroup_size),
            keeps_inf_and_nan: wanted.keeps_inf_and_nan && device.keeps_inf_and_nan,
            exact_f16: wanted.exact_f16 && device.exact_f16,
            shared_float_modes: wanted.exact_f16 && device.shared_float_modes,
            coherent_workgroups: wanted.coherent_workgroups && device.coherent_workgroups,
            integer_dots: wanted.integer_dots && device.integer_dots,
            int64: wanted.int64 && device.int64,
            byte_storage: wanted.byte_storage && device.byte_storage,
            byte_matrices: wanted.byte_matrices.filter(|_| wanted.byte_matrices == device.byte_matrices),
            quad_matrices: wanted.quad_matrices && device.quad_matrices,
            subgroup_matrices: wanted
                .subgroup_matrices
                .iter()
                .copied()
                .filter(|shape| device.subgroup_matrices.contains(shape))
                .collect(),
            workgroup_matrices: wanted
                .workgroup_matrices
                .clone()
                .filter(|_| wanted.workgroup_matrices == device.workgroup_matrices),
            ..wanted.clone()
        };
        Self { caps, ..self.clone() }
    }
}
