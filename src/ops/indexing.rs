//! How the gathers and scatters take their indices.

use super::prelude::*;

/// Indices into some neighbouring axes of a tensor.
#[derive(Clone, Debug)]
pub struct Indexed {
    pub first_axis: usize,
    /// Of those axes.
    pub sizes: Vec<Size>,
    /// Whether a negative index counts from the end.
    pub allows_negative: bool,
}

pub const NEGATIVE: Field = attribute("negative");

impl Indexed {
    /// One index for the field `axis`.
    pub fn along_axis(args: &Args) -> Result<Self> {
        args.integers_in("indices")?;
        let (x, allows_negative) = (args.get("x"), args.flag("negative")?);
        let first_axis = args.axis(x.shape.len(), Some(0))?;
        Ok(Self { first_axis, sizes: vec![x.shape[first_axis]], allows_negative })
    }

    /// The same, where there is an index for each element, which keeps its other coordinates.
    pub fn by_element(args: &Args) -> Result<Self> {
        let (indexed, x, indices) = (Self::along_axis(args)?, &args.get("x").shape, &args.get("indices").shape);
        let fits = |axis: usize| axis == indexed.first_axis || indices[axis] <= x[axis];
        if indices.len() != x.len() || !(0..x.len()).all(fits) {
            return Err(
                args.error("indices", format_args!("must fit within {x:?} on every axis but {}", indexed.first_axis))
            );
        }
        Ok(indexed)
    }

    /// Coordinates along the last axis of `indices`, after `batch` axes that it shares with `x`.
    /// With it comes the shape of what they pick.
    pub fn by_coordinates(args: &Args) -> Result<(Self, Vec<Size>)> {
        let (x, indices, batch) =
            (&args.get("x").shape, &args.integers_in("indices")?.shape, args.count("batch", 0)?.unwrap_or(0));
        let is_sound = |&(&count, points): &(&Size, &[Size])| {
            let count = count.pinned();
            count > 0 && batch + count <= x.len() && points.starts_with(&x[..batch])
        };
        let Some((&count, points)) = indices.split_last().filter(is_sound) else {
            return Err(args.error(
                "indices",
                format_args!("must end in an axis of coordinates into {x:?}, after the {batch} axes that they share"),
            ));
        };
        let indexed = Self {
            first_axis: batch,
            sizes: x[batch..batch + count.pinned()].to_vec(),
            allows_negative: args.flag("negative")?,
        };
        Ok((indexed, [points, &x[batch + count.pinned()..]].concat()))
    }

    pub fn end_axis(&self) -> usize {
        self.first_axis + self.sizes.len()
    }

    /// The indexed tensor over (the axes before, these axes, the axes after).
    pub fn space(&self, rank: usize) -> Space {
        Space::new(0..self.first_axis, self.first_axis..self.end_axis(), self.end_axis()..rank)
    }

    /// Declares what shaders/index/places.glsl needs. `space` has the coordinates, or else the elements, last.
    pub fn attach(&self, cx: &mut Lowering, kernel: &mut Kernel, indices: &Operand, space: &Space) {
        let status = cx.status(match self.sizes[..] {
            [size] => format!("an index is out of range: axis {} has {size:?} places", self.first_axis),
            _ => format!("a coordinate is out of range: the axes have {:?} places", self.sizes),
        });
        kernel.define("COORDINATES", self.sizes.len()).flag("ALLOWS_NEGATIVE", self.allows_negative);
        kernel.array("SIZES", "uint", self.sizes.iter().copied(), Kernel::uint).status("STATUS", status);
        kernel.reader("load_index", &space.access(indices), Scalar::Int, 2, 1);
        kernel.include(shader!("index/places.glsl"), "");
    }
}
