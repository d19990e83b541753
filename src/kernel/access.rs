//! How a kernel reaches an operand of any strides.
//!
//! Every kernel works on three coordinates, such as (batch, row, column), each of which stands for
//! a group of the tensor's axes. The functions generated here turn those into addresses.

use super::decoders::StoredType;
use super::{BufferId, Kernel, Param, Region, Scalar};
use crate::size::Size;
use crate::tensor::{DType, Layout, MergedAxis};

/// A tensor as a kernel sees it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Operand {
    pub buffer: BufferId,
    pub dtype: DType,
    pub layout: Layout,
    pub is_constant: bool,
    /// If its storage is repacked, the blocks that each plane has room for.
    pub planes: Option<usize>,
}

impl Operand {
    pub fn shape(&self) -> &[Size] {
        &self.layout.shape
    }

    /// Another view of the same storage.
    pub fn viewed(&self, view: impl FnOnce(&Layout) -> Layout) -> Self {
        Self { layout: view(&self.layout), ..*self }
    }

    pub fn broadcast(&self, shape: &[Size]) -> Self {
        self.viewed(|layout| layout.broadcast(shape))
    }

    /// How far into a block its first element lies. Only a view of decoded values can start inside one.
    fn offset_in_block(&self) -> Size {
        self.layout.offset % self.dtype.block_len()
    }

    /// The size of its distinct elements.
    pub fn bytes(&self) -> Size {
        let (len, extent) = (self.layout.len(), self.layout.extent());
        self.dtype.bytes_of(if len.upper() <= extent.upper() { len } else { extent })
    }
}

/// Which axes each of a kernel's three coordinates runs through, outermost first.
#[derive(Clone, Debug)]
pub struct Space {
    pub axes: [Vec<usize>; 3],
    /// An axis that is first split in two, and the size of the outer part.
    pub split: Option<(usize, usize)>,
}

impl Space {
    pub fn new(
        x: impl IntoIterator<Item = usize>,
        y: impl IntoIterator<Item = usize>,
        z: impl IntoIterator<Item = usize>,
    ) -> Self {
        Self { axes: [x.into_iter().collect(), y.into_iter().collect(), z.into_iter().collect()], split: None }
    }

    /// All of `rank` axes, in row-major order, along the last coordinate.
    pub fn flat(rank: usize) -> Self {
        Self::new([], [], 0..rank)
    }

    /// Three axes, each with a coordinate of its own.
    pub fn by_axis() -> Self {
        Self::new([0], [1], [2])
    }

    /// The rows of a tensor of `rank` along its `axis`, over (nothing, row, place in the row).
    pub fn rows(rank: usize, axis: usize) -> Self {
        Self::new([], (0..rank).filter(|&other| other != axis), [axis])
    }

    /// This space, with its axes numbered as they are once `axis` is split into `outer` parts.
    pub fn after_split(self, axis: usize, outer: usize) -> Self {
        Self { split: Some((axis, outer)), ..self }
    }

    /// This space with its last two coordinates exchanged.
    pub fn transposed(mut self) -> Self {
        self.axes.swap(1, 2);
        self
    }

    pub fn access(&self, operand: &Operand) -> Access {
        let layout =
            self.split.map_or_else(|| operand.layout.clone(), |(axis, outer)| operand.layout.split(axis, outer));
        let runs = [0, 1, 2].map(|coordinate| layout.runs(self.axes[coordinate].iter().copied()));
        Access { operand: operand.clone(), runs, moving_stride: Size::ZERO }
    }
}

/// An operand in a [`Space`].
#[derive(Clone, Debug)]
pub struct Access {
    pub operand: Operand,
    /// For each coordinate, from the outermost.
    runs: [Vec<MergedAxis>; 3],
    /// A stride of which some multiple is added to the offset at run time.
    pub(super) moving_stride: Size,
}

/// What a writer does beside storing.
#[derive(Default)]
pub(super) struct Placing<'a> {
    /// GLSL that moves the whole vector.
    pub shift: &'a str,
    /// GLSL that sets an `offset` for each part, `here`.
    pub offset_by: &'a str,
    /// Whether lib/overflow.glsl sees each value.
    pub is_watched: bool,
}

/// Vector widths in elements. Leaving out 2 costs little, and makes for fewer pipelines.
const WIDTHS: [usize; 2] = [8, 4];

impl Access {
    pub fn dtype(&self) -> DType {
        self.operand.dtype
    }

    pub fn extent(&self, coordinate: usize) -> Size {
        self.runs[coordinate].iter().map(|run| run.size).product()
    }

    /// Whether neighbours along `coordinate` are neighbours in memory.
    pub fn is_dense(&self, coordinate: usize) -> bool {
        self.runs[coordinate].last().is_some_and(|run| run.stride.is_always(1))
    }

    /// The one stride along `coordinate`, if it is even.
    pub fn stride(&self, coordinate: usize) -> Option<Size> {
        match self.runs[coordinate][..] {
            [] => Some(Size::ZERO),
            [MergedAxis { stride, .. }] => Some(stride),
            _ => None,
        }
    }

    /// Whether each vector of `width` along `coordinate` is aligned and in one piece. The last may overhang.
    pub fn is_aligned(&self, coordinate: usize, width: usize) -> bool {
        let Some((MergedAxis { size, .. }, outer)) =
            self.runs[coordinate].split_last().filter(|_| self.is_dense(coordinate))
        else {
            return false;
        };
        let others = (0..3).filter(|&other| other != coordinate).flat_map(|other| &self.runs[other]);
        let mut steps =
            others.chain(outer).map(|run| run.stride).chain([self.operand.layout.offset, self.moving_stride]);
        (outer.is_empty() || size.is_always_multiple_of(width)) && steps.all(|step| step.is_always_multiple_of(width))
    }

    /// The widest whole vector, of at most `most` elements, that can be moved along `coordinate`.
    pub fn width(&self, coordinate: usize, most: usize) -> usize {
        let fits =
            |&width: &usize| self.is_aligned(coordinate, width) && self.extent(coordinate).is_always_multiple_of(width);
        WIDTHS.into_iter().filter(|&width| width <= most).find(fits).unwrap_or(1)
    }
}

impl Kernel {
    /// Declares `NAME_address`, and defines `NAME_LOAD`, `NAME_FETCH` and so on for its dtype.
    pub fn address(&mut self, name: &str, operand: &Operand, is_written: bool) -> &mut Self {
        let Operand { buffer, dtype, ref layout, planes, .. } = *operand;
        let bytes = if let Some(count) = planes {
            self.param(&format!("{name}_planes"), "Address", Param::Address(buffer, Size::ZERO));
            self.uint(&format!("{name}_room"), count).uint(&format!("{name}_block"), layout.offset / dtype.block_len());
            self.define(&format!("{name}_address"), format_args!("Planes({name}_planes, {name}_room, {name}_block)"));
            0..(count * dtype.block_bytes()) as u64
        } else {
            let start = dtype.bytes_of(layout.offset - operand.offset_in_block());
            let end = if layout.is_always_empty() { start } else { dtype.bytes_of(layout.offset + layout.extent()) };
            self.param(&format!("{name}_address"), "Address", Param::Address(buffer, start));
            start.lower() as u64..end.upper() as u64
        };
        if is_written { &mut self.writes } else { &mut self.reads }.push(Region { buffer, bytes });
        self.bytes += operand.bytes();
        let stored = StoredType { dtype, is_repacked: planes.is_some() };
        self.block_types.extend((dtype.is_quantised() && !is_written).then_some(stored));
        self.has_64_bit_values |= matches!(dtype, DType::I64 | DType::F64);
        for verb in if is_written { &["store"][..] } else { &["load", "fetch", "decode", "codes"] } {
            self.define(&format!("{name}_{}", verb.to_uppercase()), format_args!("{verb}_{stored}"));
        }
        self
    }

    /// Declares `NAME_address` and `uint NAME_offset(uvec3 at)`, which counts elements from there.
    pub fn indexed(&mut self, name: &str, access: &Access, is_written: bool) -> &mut Self {
        self.address(name, &access.operand, is_written);
        let mut body = String::new();
        if !access.operand.offset_in_block().is_always(0) {
            self.uint(&format!("{name}_skipped"), access.operand.offset_in_block());
            body += &format!(" offset += {name}_skipped;");
        }
        for (runs, coordinate) in access.runs.iter().zip(["x", "y", "z"]) {
            for (level, &MergedAxis { size, stride }) in runs.iter().enumerate().rev() {
                let id = format!("{name}_{coordinate}{level}");
                let mut index = format!("at.{coordinate}");
                if level > 0 {
                    self.divisor(&format!("{id}_size"), size);
                    index = format!("take({index}, {id}_size)");
                }
                if let Some(stride @ (0 | 1)) = stride.known() {
                    body += &format!(" offset += {index} * {stride};");
                } else {
                    self.uint(&format!("{id}_stride"), stride);
                    body += &format!(" offset += {index} * {id}_stride;");
                }
            }
        }
        self.function(format!("uint {name}_offset(uvec3 at) {{ uint offset = 0;{body} return offset; }}\n"));
        self
    }

    /// Declares `void NAME(uvec3 at, out SCALAR values[width])`, which reads along `coordinate`.
    ///
    /// `at` must be a multiple of `width` there. Values past the end repeat earlier ones.
    pub fn reader(
        &mut self,
        name: &str,
        access: &Access,
        scalar: Scalar,
        coordinate: usize,
        width: usize,
    ) -> &mut Self {
        self.indexed(name, access, false);
        let extent = access.extent(coordinate);
        let (step, loaded) = match access.runs[coordinate][..] {
            [] => (width, 1),
            [MergedAxis { stride, .. }] if stride.is_always(0) => (width, 1),
            [.., MergedAxis { size, stride }] if stride.is_always(0) && size.is_always_multiple_of(width) => (width, 1),
            _ => (access.width(coordinate, width), access.width(coordinate, width)),
        };
        let mut moved = format!("at[{coordinate}] + i");
        if step < width && !extent.is_always_multiple_of(width) {
            self.uint(&format!("{name}_last"), extent.saturating_sub(step));
            moved = format!("min({moved}, {name}_last)");
        }
        let stored = Scalar::of(access.dtype());
        let part = format!("part[j % {loaded}]");
        let value = match (stored, scalar) {
            // An index that is far out of range must not wrap back into it.
            (Scalar::Int64, Scalar::Int) => format!("saturated({part})"),
            _ => stored.converted(part, scalar),
        };
        self.has_64_bit_values |= scalar == Scalar::Int64;
        self.function(format!(
            "void {name}(uvec3 at, out {scalar} values[{width}]) {{
    [[unroll]] for (uint i = 0; i < {width}; i += {step}) {{
        uvec3 here = at; here[{coordinate}] = {moved};
        {stored} part[{loaded}]; {name}_LOAD({name}_address, {name}_offset(here), part);
        EACH(j, {step}) values[i + j] = {value};
    }}\n}}\n"
        ));
        self
    }

    /// Declares `void NAME(uvec3 at, SCALAR values[width])`, which writes along the last coordinate up to the end.
    pub fn writer(&mut self, name: &str, access: &Access, width: usize) -> &mut Self {
        self.placed_writer(name, access, width, Placing::default())
    }

    pub(super) fn placed_writer(&mut self, name: &str, access: &Access, width: usize, placing: Placing) -> &mut Self {
        let (coordinate, Placing { shift, offset_by, is_watched }) = (2, placing);
        self.indexed(name, access, true);
        let (extent, step, scalar) =
            (access.extent(coordinate), access.width(coordinate, width), Scalar::of(access.dtype()));
        let mut is_inside = "true".to_owned();
        if !extent.is_always_multiple_of(width) {
            self.uint(&format!("{name}_end"), extent);
            is_inside = format!("here[{coordinate}] < {name}_end");
        }
        let offset_by =
            if offset_by.is_empty() { String::new() } else { format!("if ({is_inside}) {{ {offset_by} }}") };
        let watch =
            if is_watched { format!("if ({is_inside}) EACH(j, {step}) watch(part[j]);") } else { String::new() };
        self.function(format!(
            "void {name}(uvec3 at, {scalar} values[{width}]) {{
    {shift}
    [[unroll]] for (uint i = 0; i < {width}; i += {step}) {{
        uvec3 here = at; here[{coordinate}] += i;
        uint offset = 0; {offset_by}
        {scalar} part[{step}]; EACH(j, {step}) part[j] = values[i + j]; {watch}
        if ({is_inside}) {name}_STORE({name}_address, offset + {name}_offset(here), part);
    }}\n}}\n"
        ));
        self
    }
}
