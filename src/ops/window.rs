//! The geometry that convolutions and pools share, over one, two or three axes.

use super::prelude::*;

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowAxis {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding at each end.
    pub before: usize,
    pub after: usize,
}

#[derive(Clone, Debug)]
pub struct Window {
    pub axes: Vec<WindowAxis>,
}

/// A bound on strides, dilations and padding that keeps their products far from overflow.
const LARGEST: usize = 1 << 15;
/// Beyond this, coordinates would not be exact as floats.
const LONGEST_SIDE: usize = 1 << 24;

/// The shape of an operand that has two axes and then the sides of an image.
pub(super) struct Image<'a> {
    pub batch: Size,
    pub channels: Size,
    pub sides: &'a [Size],
}

impl Image<'_> {
    pub fn with_sides(&self, sides: &[Size]) -> Vec<Size> {
        [&[self.batch, self.channels], sides].concat()
    }
}

impl Args {
    /// The operand `x`, which must have a number of sides within `ranks`.
    pub(super) fn image(&self, ranks: std::ops::RangeInclusive<usize>) -> Result<Image<'_>> {
        match &self.get("x").shape[..] {
            &[batch, channels, ref sides @ ..] if ranks.contains(&sides.len()) => Ok(Image { batch, channels, sides }),
            shape => {
                let sides =
                    Vec::from_iter(ranks.map(|rank| ["length", "height, width", "depth, height, width"][rank - 1]));
                Err(self.error(
                    "x",
                    format_args!(
                        "must be [batch, channels, {}], and is {shape:?}",
                        sides.join("] or [batch, channels, ")
                    ),
                ))
            }
        }
    }

    /// An attribute that is one number, or one for each of `rank` axes.
    pub(super) fn for_each_side<T: Copy>(
        &self,
        name: &'static str,
        rank: usize,
        values: Option<Vec<T>>,
    ) -> Result<Option<Vec<T>>> {
        match values {
            Some(values) if values.len() == 1 => Ok(Some(vec![values[0]; rank])),
            Some(values) if values.len() != rank => {
                Err(self
                    .error(name, format_args!("must be one number{}", ["", " or [h, w]", " or [d, h, w]"][rank - 1])))
            }
            values => Ok(values),
        }
    }

    fn small_counts(&self, name: &'static str, least: usize) -> Result<Option<Vec<usize>>> {
        match self.counts(name, least)? {
            Some(counts) if counts.iter().any(|&count| count > LARGEST) => {
                Err(self.error(name, format_args!("must be at most {LARGEST}")))
            }
            counts => Ok(counts),
        }
    }

    pub(super) fn steps(&self, name: &'static str, rank: usize, least: usize) -> Result<Option<Vec<usize>>> {
        self.for_each_side(name, rank, self.small_counts(name, least)?)
    }
}

impl WindowAxis {
    /// The window that moves nothing.
    pub const POINT: Self = Self { kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// How many pixels lie from the first tap to the last.
    pub fn dilated_kernel(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The taps that reach one phase of a transposed convolution's output.
    pub fn phase_taps(&self) -> usize {
        self.kernel.div_ceil(self.stride)
    }
}

impl Window {
    pub(super) fn from_args(args: &Args, kernel: &[usize], default_stride: &[usize]) -> Result<Self> {
        let (rank, taps) = (kernel.len(), kernel.iter().fold(1usize, |taps, &side| taps.saturating_mul(side)));
        if kernel.iter().any(|side| !(1..=LONGEST_SIDE).contains(side)) || taps > crate::limits::RUN_ELEMENTS {
            return Err(invalid!(
                "the kernel's sides must be from 1 to 2^24, with fewer than 2^31 taps, and are {kernel:?}"
            ));
        }
        let pad = match args.small_counts("pad", 0)?.unwrap_or(vec![0]) {
            pad if [1, rank, 2 * rank].contains(&pad.len()) => pad,
            _ => {
                let forms = [
                    "or [left, right]",
                    "[h, w] or [top, left, bottom, right]",
                    "[d, h, w] or all the starts and then the ends",
                ];
                return Err(args.error("pad", format_args!("must be one number, {}", forms[rank - 1])));
            }
        };
        let stride = args.steps("stride", rank, 1)?.unwrap_or(default_stride.to_vec());
        let dilation = args.steps("dilation", rank, 1)?.unwrap_or(vec![1; rank]);
        let slide = |axis: usize| WindowAxis {
            kernel: kernel[axis],
            stride: stride[axis],
            dilation: dilation[axis],
            before: pad[axis % pad.len()],
            after: pad[(axis + rank) % pad.len()],
        };
        Ok(Self { axes: (0..rank).map(slide).collect() })
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|slide| slide.kernel).product()
    }

    /// If it `rounds_up`, a last window may hang over the end, as long as it starts before the padding there.
    pub(super) fn output_size(&self, sides: &[Size], rounds_up: bool) -> Result<Vec<Size>> {
        let side = |(slide, &side): (&WindowAxis, &Size)| {
            let overhang = if rounds_up { slide.stride - 1 } else { 0 };
            let steps =
                (side + slide.before + slide.after + overhang).checked_sub(slide.dilated_kernel())? / slide.stride;
            let starts_in_padding = rounds_up && steps * slide.stride >= side + slide.before;
            (side > 0).then(|| if starts_in_padding { steps } else { steps + 1 })
        };
        self.axes.iter().zip(sides).map(side).collect::<Option<_>>().ok_or_else(|| {
            let reach = Vec::from_iter(self.axes.iter().map(WindowAxis::dilated_kernel));
            let padded =
                Vec::from_iter(self.axes.iter().zip(sides).map(|(slide, &side)| side + slide.before + slide.after));
            invalid!("the window spans {reach:?}, and does not fit the image of {sides:?}, padded to {padded:?}")
        })
    }

    pub(super) fn check_sides(input: &[Size], output: &[Size]) -> Result<()> {
        match input.iter().chain(output).map(|side| side.upper()).find(|&side| side > LONGEST_SIDE) {
            Some(side) => Err(unsupported!("an image's side is {side}, and the limit is 2^24")),
            None => Ok(()),
        }
    }

    /// Declares what shaders/conv/geometry.glsl needs.
    pub(super) fn attach(&self, kernel: &mut Kernel, input: &[Size], output: &[Size]) {
        let mut listed = |name: &str, field: fn(&WindowAxis) -> usize| {
            let values = Vec::from_iter(self.axes.iter().map(|slide| field(slide).to_string()));
            kernel.define(name, format_args!("int[]({})", values.join(", ")));
        };
        listed("KERNEL", |slide| slide.kernel);
        listed("STRIDE", |slide| slide.stride);
        listed("DILATION", |slide| slide.dilation);
        listed("PAD", |slide| slide.before);
        listed("PAD_AFTER", |slide| slide.after);
        kernel.define("RANK", self.axes.len()).define("TAPS", format_args!("{}u", self.taps()));
        kernel.array("IN_SIZES", "int", input.iter().copied(), Kernel::signed);
        kernel.array("OUT_SIZES", "Divisor", output.iter().copied(), Kernel::divisor);
    }
}

/// An image of `rank` axes in all, over (nothing, pixel of the whole batch, channel).
pub(super) fn by_pixel(rank: usize) -> Space {
    Space::rows(rank, 1)
}
