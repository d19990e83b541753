//! `Resize`.

mod kernels;

use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    /// With no rounding, it is PyTorch's: down, from a place worked out in f32.
    Nearest(Option<Rounding>),
    Linear,
    Cubic {
        a: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    Floor,
    Ceil,
    HalfDown,
    HalfUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
}

/// Along one axis, the output's pixel i comes from `origin` + i · `step`.
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    pub origin: f64,
    pub step: f64,
    /// What distances are multiplied by before the filter: below 1 where it antialiases.
    pub narrowing: f64,
}

/// All that decides the [`Mapping`] of a side, but for its lengths.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    coordinates: Coordinates,
    /// If it is not the ratio of the lengths.
    scale: Option<f64>,
    /// The part that is taken, from 0 to 1.
    crop: Option<[f64; 2]>,
    antialiases: bool,
    aligns_corners: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Side {
    sampling: Sampling,
    /// Before and after.
    lengths: [Size; 2],
}

impl Sampling {
    fn mapping(&self, lengths: &[usize]) -> Mapping {
        let (old, new) = (lengths[0] as f64, lengths[1] as f64);
        let scale = self.scale.unwrap_or(new / old);
        let (origin, step) = match (self.crop.map(|crop| crop.map(|edge| edge * (old - 1.0))), self.coordinates) {
            (Some([start, end]), _) if new > 1.0 => (start, (end - start) / (old * scale - 1.0).max(1.0)),
            (Some([start, end]), _) => ((start + end) / 2.0, 0.0),
            (None, Coordinates::AlignCorners) => (0.0, (old - 1.0) / (new - 1.0).max(1.0)),
            (None, Coordinates::Asymmetric) => (0.0, 1.0 / scale),
            (None, Coordinates::PytorchHalfPixel) if new <= 1.0 => (0.0, 0.0),
            (None, Coordinates::HalfPixelSymmetric) => ((old - new / scale) / 2.0 + 0.5 / scale - 0.5, 1.0 / scale),
            (None, Coordinates::HalfPixel | Coordinates::PytorchHalfPixel) => (0.5 / scale - 0.5, 1.0 / scale),
        };
        let shrinking = if self.aligns_corners { 1.0 / step } else { scale };
        Mapping { origin, step, narrowing: if self.antialiases { shrinking.min(1.0) } else { 1.0 } }
    }
}

impl Side {
    /// It pins the lengths.
    pub fn mapping(&self) -> Mapping {
        self.sampling.mapping(&self.lengths.pinned())
    }
}

/// ⌊`length` · `scale`⌋. It has a formula if the product is exact in f32, and so however it is worked out.
pub fn scaled_length(length: Size, scale: f64, otherwise: impl Fn(usize) -> usize) -> Size {
    const DENOMINATOR: usize = 64;

    let numerator = scale * DENOMINATOR as f64;
    let odd_part = numerator / f64::from(1 << (numerator as u32 | 1 << 30).trailing_zeros());
    let is_exact = numerator.fract() == 0.0 && length.upper() as f64 * odd_part < f64::from(1 << f32::MANTISSA_DIGITS);
    if is_exact { length * numerator as usize / DENOMINATOR } else { otherwise(length.pinned()).into() }
}

#[derive(Clone, Debug)]
pub struct Resize {
    pub filter: Filter,
    pub axes: Vec<Side>,
    /// Whether taps outside the image are left out, and not taken from its edge.
    pub excludes_outside: bool,
    /// The value of pixels that come from outside the image, if it is cropped.
    pub fill: Option<f64>,
    pub scalar: Scalar,
}

/// A place this close to a tie or an edge counts as on it.
pub const TIE: f64 = 1e-6;

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    tensor("x"), attribute("size"), attribute("scale"), attribute("mode"), attribute("align_corners"),
    attribute("coordinates"), attribute("rounding"), attribute("antialias"), attribute("cubic_a"),
    attribute("exclude_outside"), attribute("crop"), attribute("value"), DTYPE,
];

fn resize(args: &Args) -> Result<Typed> {
    let (x, image) = (args.get("x"), args.image(1..=3)?);
    let (old, rank) = (image.sides, image.sides.len());
    if old.contains(&Size::ZERO) {
        return Err(args.error("x", "has no pixels"));
    }
    let scales = args.for_each_side("scale", rank, args.numbers("scale")?)?;
    if scales.iter().flatten().any(|scale| !(1e-7..=1e7).contains(scale)) {
        return Err(args.error("scale", "must be from 1e-7 to 1e7"));
    }
    let scaled = scales.as_ref().map(|scales| {
        Vec::from_iter(
            old.iter().zip(scales).map(|(&old, &scale)| scaled_length(old, scale, |old| (old as f64 * scale) as usize)),
        )
    });
    let new = args.required("size", args.for_each_side("size", rank, args.lengths("size", 1)?)?.or(scaled))?;
    let crop = args.numbers("crop")?;
    if crop
        .as_ref()
        .is_some_and(|crop| crop.len() != 2 * rank || crop.iter().any(|edge| !(-64.0..=64.0).contains(edge)))
    {
        return Err(args.error("crop", format_args!("must be {rank} starts and then {rank} ends, each from -64 to 64")));
    }

    let (antialiases, aligns_corners) = (args.flag("antialias")?, args.flag("align_corners")?);
    let (filter, coordinates) = filter_and_coordinates(args, crop.is_some())?;
    let side = |axis: usize| {
        let scale = scales.as_ref().filter(|_| !aligns_corners).map(|scales| scales[axis]);
        let crop = crop.as_ref().map(|crop| [crop[axis], crop[rank + axis]]);
        Side {
            sampling: Sampling { coordinates, scale, crop, antialiases, aligns_corners },
            lengths: [old[axis], new[axis]],
        }
    };
    let dtype = if matches!(filter, Filter::Nearest(_)) && x.is_integer() { x.dtype } else { x.float_dtype() };
    let resize = Resize {
        filter,
        axes: (0..rank).map(side).collect(),
        excludes_outside: args.flag_or("exclude_outside", antialiases)?,
        fill: Some(args.number("value")?.unwrap_or(0.0)).filter(|_| crop.is_some()),
        scalar: Scalar::of(dtype),
    };
    typed(resize, dtype, image.with_sides(&new))
}

fn filter_and_coordinates(args: &Args, is_cropped: bool) -> Result<(Filter, Coordinates)> {
    use {Coordinates::*, Rounding::*};
    #[rustfmt::skip]
    let coordinates = args.choice("coordinates", &[
        ("HalfPixel", HalfPixel), ("HalfPixelSymmetric", HalfPixelSymmetric), ("PytorchHalfPixel", PytorchHalfPixel),
        ("AlignCorners", AlignCorners), ("Asymmetric", Asymmetric),
    ])?;
    let rounding =
        args.choice("rounding", &[("Floor", Floor), ("Ceil", Ceil), ("HalfDown", HalfDown), ("HalfUp", HalfUp)])?;
    let nearest = Filter::Nearest(rounding.or((coordinates.is_some() || is_cropped).then_some(Floor)));
    let cubic =
        Filter::Cubic { a: args.number("cubic_a")?.unwrap_or(if args.flag("antialias")? { -0.5 } else { -0.75 }) };
    let modes = [("Bilinear", Filter::Linear), ("Nearest", nearest), ("Linear", Filter::Linear), ("Cubic", cubic)];
    let filter = args.choice("mode", &modes)?.unwrap_or(Filter::Linear);
    let usual = match (filter == nearest, args.flag("align_corners")?) {
        (true, true) => return Err(args.error("align_corners", "applies only to Bilinear and Cubic")),
        (false, true) if coordinates.is_some() => {
            return Err(args.error("align_corners", "cannot be given with `coordinates`"));
        }
        (false, true) => AlignCorners,
        (true, false) => Asymmetric,
        (false, false) => HalfPixel,
    };
    Ok((filter, coordinates.unwrap_or(usual)))
}

fn cases(cases: &mut Cases) {
    let x = [sample("x", &[2, 16, 9, 7])];
    cases.sweep("size: [13, 4]", PLAIN, &x);
    cases.sweep("size: [16, 5], mode: Nearest", PLAIN, &x);
    for fields in [
        "size: [5, 20], align_corners: true",
        "scale: [1.7, 0.6], mode: Cubic, coordinates: HalfPixelSymmetric",
        "size: [4, 3], antialias: true",
        "size: [3, 9], mode: Cubic, antialias: true, exclude_outside: false",
        "size: [6, 14], mode: Nearest, coordinates: HalfPixel, rounding: HalfDown",
        "size: 5, crop: [0.25, -0.2, 1.5, 0.9], value: 7",
    ] {
        cases.sweep(fields, &[DType::F32], &x);
    }
    cases.dense("scale: 2", FLOATS, &[sample("x", &[2, 40, 30, 16])]);
    // Large enough for a thread to make many rows.
    cases.dense("scale: 2", &[DType::F16], &[sample("x", &[2, 20, 130, 64])]);
    cases.dense("size: [70, 301], mode: Cubic", &[DType::F32], &[sample("x", &[2, 30, 101, 90])]);
    // Shrunk far enough to go one side at a time.
    cases.sweep("size: [5, 3], mode: Cubic, antialias: true", &[DType::F16], &[sample("x", &[2, 3, 37, 24])]);
    cases.dense("size: [2, 3, 2], antialias: true", &[DType::F32], &[sample("x", &[2, 2, 11, 16, 13])]);
    cases.dense("size: 31", &[DType::F32], &[sample("x", &[2, 3, 17])]);
    cases.dense("size: [3, 7, 4]", &[DType::F32], &[sample("x", &[2, 3, 4, 5, 6])]);
}

impl Filter {
    /// How far its weights reach to each side.
    pub fn radius(self) -> f64 {
        match self {
            Self::Nearest(_) => 0.0,
            Self::Linear => 1.0,
            Self::Cubic { .. } => 2.0,
        }
    }
}

impl Operation for Resize {
    const DEFINITIONS: &'static [Definition] = &[op("Resize", FIELDS, resize, cases)];

    fn properties(&self) -> Properties<'_> {
        let accuracy = if matches!(self.filter, Filter::Nearest(_)) { Accuracy::Exact } else { Accuracy::Rounded };
        Properties { order: Order::Any, ..Properties::usual(self.scalar, accuracy) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        self.lower_in_passes(cx, task, &Vec::from_iter(self.axes.iter().copied().map(Some)))
    }
}
