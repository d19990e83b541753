//! A convolution with at most four outputs, as a network's last often has. Its shader says what each part is.

use std::fmt;

use super::ConvKind;
use super::implicit_gemm::ImplicitGemm;
use crate::kernel::choice::Candidate;
use crate::kernel::gemm::max_k;
use crate::ops::prelude::*;
use crate::ops::window::WindowAxis;
use crate::target::problem::{ComputeType, WindowOp};

const MAX_OUTPUTS: usize = 4;
/// The channels that a thread loads at a time.
const CHUNK: usize = 8;

/// How its threads share the work: so many `lanes` make so many `pixels` of a row.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FewOutputs {
    pixels: usize,
    lanes: usize,
}

/// That kernel, or else one of those that make tiles of outputs.
#[derive(Clone, Copy, PartialEq)]
struct Choice(Option<FewOutputs>);

impl FewOutputs {
    /// The kernel, if it applies and is the faster.
    pub fn choose(cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<Option<Self>> {
        const MAX_LANES: usize = 32;
        const UNLIKELY: f64 = 1.5;
        let (conv, caps) = (implicit.conv, cx.caps);
        let is_plain = conv.kind == ConvKind::Plain && conv.groups == 1 && !conv.sums_bytes && !conv.is_pointwise();
        let has_chunks = implicit.channels.is_multiple_of(CHUNK) && implicit.k <= max_k(caps);
        if !is_plain || !has_chunks || conv.outputs > MAX_OUTPUTS || implicit.x.layout.is_always_empty() {
            return Ok(None);
        }
        let lanes = (implicit.channels / CHUNK).next_power_of_two().min(MAX_LANES);
        let fitting = [4, 1].map(|pixels| Self { pixels, lanes }).into_iter().filter(|it| it.fits(caps, implicit));
        let best = Choice(fitting.clone().find(|kernel| kernel.is_worth_it(caps, implicit)));
        let candidate = |kernel| Candidate { kernel, estimate: if kernel == best { 1.0 } else { UNLIKELY } };
        let candidates = fitting.map(Some).chain([None]).map(Choice).map(candidate).collect();
        let problem = Problem::Window {
            op: WindowOp::FewOutputs,
            dtype: implicit.x.dtype,
            is_channels_last: true,
            results: implicit.task.len().upper(),
            width: width(implicit).upper(),
            taps: implicit.k,
        };
        Ok(cx.choose(problem, candidates)?.0)
    }

    /// The pixels under a row of a thread's windows.
    fn span(self, implicit: &ImplicitGemm) -> usize {
        let slide = along_rows(implicit);
        (self.pixels - 1) * slide.stride + slide.dilated_kernel()
    }

    /// The rows of the window, and the chunks of each that a thread takes.
    fn turns(self, implicit: &ImplicitGemm) -> [usize; 2] {
        [implicit.conv.window.taps() / along_rows(implicit).kernel, implicit.channels.div_ceil(CHUNK * self.lanes)]
    }

    fn fits(self, caps: &Caps, implicit: &ImplicitGemm) -> bool {
        const MAX_SPAN: usize = 12;
        /// For the sums, the weights and addresses.
        const OTHER_REGISTERS: usize = 48;
        let span = self.span(implicit);
        span <= MAX_SPAN && caps.has_registers((CHUNK * span + OTHER_REGISTERS) as u32)
    }

    fn is_worth_it(self, caps: &Caps, implicit: &ImplicitGemm) -> bool {
        /// With few pixels and a longer loop than this, a GEMM's split-K is faster.
        const SHORT_LOOP: usize = 8;
        let [tap_rows, chunks] = self.turns(implicit);
        let threads = implicit.positions.upper() / self.pixels * self.lanes;
        let fills_device = 8 * threads >= caps.busy_threads();
        // Matrix units are as fast even with most of a tile empty, and on a CPU the loads cost more than the products.
        let gains = implicit.compute == ComputeType::F32 && !caps.is_cpu;
        gains && (fills_device || self.pixels == 1 && tap_rows * chunks <= SHORT_LOOP)
    }

    pub fn lower(self, cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<()> {
        let (threads, rows) = (cx.caps.usual_threads(), implicit.positions / width(implicit));
        let mut kernel = Kernel::new(shader!("conv/few_outputs.comp"), "conv_few_outputs", threads);
        implicit.attach_operands(kernel.use_lanes(cx.caps, self.lanes as u32));
        kernel.define("PIXELS", self.pixels).define("SPAN", self.span(implicit)).divisor("ROWS", rows);
        kernel.sink(&implicit.task.sink, &implicit.space(), Scalar::Float, 1);
        let [tap_rows, chunks] = self.turns(implicit);
        kernel.loop_rounds = tap_rows * (chunks + 2);
        let segments = rows * width(implicit).div_ceil(self.pixels);
        cx.launch(kernel, segments.div_ceil(threads as usize / self.lanes))
    }
}

/// Of a row of the results.
fn width(implicit: &ImplicitGemm) -> Size {
    implicit.output_size[implicit.output_size.len() - 1]
}

fn along_rows(implicit: &ImplicitGemm) -> WindowAxis {
    implicit.conv.window.axes[implicit.output_size.len() - 1]
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(kernel) => write!(f, "segments of {}", kernel.pixels),
            None => f.write_str("in tiles"),
        }
    }
}
