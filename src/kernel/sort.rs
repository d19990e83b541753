//! Sorting rows, or finding the first few of each.
//!
//! An element's key is its rank above its place, so no two are equal and every sort is stable. Workgroups sort blocks
//! into runs. While only a small part of each run is wanted, they sort those parts again; otherwise runs are merged.
//!
//! A rank has 32 bits, so `I64` is sorted twice: by its low words, and then in that order by its high words.
//!
//! To find a few of very many, each row is first dealt into groups, each led by its first key. The first k keys of the row lie
//! in the groups of the first k leaders, so only the leaders and those groups are sorted.

use super::choice::either;
use super::{Access, Kernel, Lowering, Operand, Scalar, Space, power_of_two, shader};
use crate::error::Result;
use crate::size::{Size, shape};
use crate::target::Caps;
use crate::target::problem::{Problem, RowOp};
use crate::tensor::DType;

/// The keys that fill the 16 KiB of shared memory that every device has.
const MAX_BLOCK: usize = 2048;
/// Each key is looked for in all the other runs of its group, so a larger group trades launches for searches.
const MAX_MERGED: usize = 10;

pub struct Sorting {
    /// Over (nothing, row, place).
    x: Access,
    /// How many of each row's first elements are wanted.
    kept: Size,
    is_descending: bool,
    /// For the second sort of `I64`: the keys of the first.
    by_low_words: Option<Operand>,
}

/// Keys on their way. Each row is `length` long, in sorted runs of `run`, of which the last may be shorter.
struct Runs {
    keys: Operand,
    length: Size,
    run: usize,
}

/// What a sort starts from.
#[derive(Clone, Copy)]
enum Start<'a> {
    Elements,
    /// The leaders of all groups.
    Leaders(&'a Operand),
    /// The elements of the groups of these leaders, which each have so many members.
    Members(&'a Operand, usize),
}

impl Sorting {
    pub fn new(x: Access, kept: Size, is_descending: bool) -> Self {
        Self { x, kept, is_descending, by_low_words: None }
    }

    /// The sorted keys, as `I32` [rows, kept, 2]: a place, then a rank.
    pub fn keys(&self, cx: &mut Lowering) -> Result<Operand> {
        let keys = cx.scratch(DType::I32, &shape![self.x.extent(1), self.kept, 2])?;
        self.lower(cx, &|kernel| store_keys(kernel, &keys))?;
        Ok(keys)
    }

    /// `attach_results` tells the last launch where its results go: see shaders/sort/keys.glsl.
    pub fn lower(&self, cx: &mut Lowering, attach_results: &dyn Fn(&mut Kernel)) -> Result<()> {
        if self.x.dtype() != DType::I64 {
            return self.lower_by_rank(cx, attach_results);
        }
        let (rows, length) = (self.x.extent(1), self.x.extent(2));
        let keys = cx.scratch(DType::I32, &shape![rows, length, 2])?;
        let first = Self::new(self.x.clone(), length, self.is_descending);
        first.lower_by_rank(cx, &|kernel| store_keys(kernel, &keys))?;
        Self { kept: self.kept, by_low_words: Some(keys), ..first }.lower_by_rank(cx, attach_results)
    }

    fn lower_by_rank(&self, cx: &mut Lowering, attach_results: &dyn Fn(&mut Kernel)) -> Result<()> {
        let Some(members) = self.group_size(cx)? else { return self.sort(cx, Start::Elements, attach_results) };
        let (rows, groups) = (self.x.extent(1), self.x.extent(2).div_ceil(members));
        let leaders = cx.scratch(DType::I32, &shape![rows, groups, 2])?;
        let mut kernel = Kernel::new(shader!("sort/leaders.comp"), "sort_leaders", 128);
        self.attach_elements(&mut kernel);
        self.attach_groups(&mut kernel, members);
        store_keys(kernel.uint("SORTED_LENGTH", groups), &leaders);
        cx.launch_threads(kernel, rows * groups)?;

        let first = cx.scratch(DType::I32, &shape![rows, self.kept, 2])?;
        self.sort(cx, Start::Leaders(&leaders), &|kernel| store_keys(kernel, &first))?;
        self.sort(cx, Start::Members(&first, members), attach_results)
    }

    /// The size of group that leaves the least to sort, unless it is faster to sort every element.
    fn group_size(&self, cx: &mut Lowering) -> Result<Option<usize>> {
        const MIN_MEMBERS: usize = 4;
        /// One thread's loads for a group are unrolled.
        const MAX_MEMBERS: usize = 64;
        let (rows, length, kept) = (self.x.extent(1).upper(), self.x.extent(2).upper(), self.kept.upper());
        // The shortest row must still have a group for each that is kept.
        let members = self.x.extent(2).lower().checked_div(kept).unwrap_or(0).isqrt().min(MAX_MEMBERS);
        if members < MIN_MEMBERS || self.merges() {
            return Ok(None);
        }
        let (dtype, is_dense) = (self.x.dtype(), self.x.is_dense(2));
        let repays_launches = rows * length >= 4 * cx.caps.busy_threads();
        let problem = Problem::Rows { op: RowOp::TopK(kept), dtype, is_dense, rows, length };
        let kernel = cx.choose(problem, either("by groups", "every element", repays_launches))?;
        Ok((kernel == "by groups").then_some(1 << members.ilog2()))
    }

    /// Whether so much of each run is wanted that sorting those parts again would gain little.
    fn merges(&self) -> bool {
        4 * self.kept.upper() > MAX_BLOCK
    }

    fn attach_elements(&self, kernel: &mut Kernel) {
        let scalar = Scalar::of(self.x.dtype());
        kernel.flag("IS_DESCENDING", self.is_descending).define("SCALAR", scalar);
        kernel.reader("load_x", &self.x, scalar, 2, 1);
        if let Some(keys) = &self.by_low_words {
            kernel.flag("IS_SECOND_SORT", true).address("by_low_words", keys, false);
            kernel.uint("ROW_LENGTH", self.x.extent(2));
        }
    }

    fn attach_groups(&self, kernel: &mut Kernel, members: usize) {
        let length = self.x.extent(2);
        kernel.flag("HAS_GROUPS", true).define("MEMBERS", members);
        kernel.divisor("GROUPS", length.div_ceil(members)).uint("ELEMENTS", length);
    }

    fn sort(&self, cx: &mut Lowering, start: Start, attach_results: &dyn Fn(&mut Kernel)) -> Result<()> {
        let mut earlier = None;
        if let Start::Leaders(keys) = start {
            earlier = Some(Runs { keys: keys.clone(), length: keys.shape()[1], run: 1 });
        }
        let elements = if let Start::Members(_, members) = start { self.kept * members } else { self.x.extent(2) };
        let rows = self.x.extent(1);
        loop {
            let length = earlier.as_ref().map_or(elements, |runs| runs.length);
            let (mut kernel, group, workgroups) = match &earlier {
                Some(runs) if self.merges() => merge(cx, rows, runs),
                _ if is_small(cx.caps, rows, length) => count_ranks(rows, length),
                _ => self.sort_blocks(cx, rows, length),
            };
            let (is_last, run) = (length.upper() <= group, group.min(self.kept.upper()));
            let sorted_length = match is_last {
                true => self.kept,
                false if run == group => length,
                false => length / group * run + (length % group).min(run),
            };
            kernel
                .uint("LENGTH", length)
                .uint("KEPT", if is_last { self.kept } else { run.into() })
                .uint("SORTED_LENGTH", sorted_length);
            self.attach_elements(&mut kernel);
            if let Some(runs) = &earlier {
                kernel.flag("LOADS_KEYS", true).address("keys", &runs.keys, false);
            } else if let Start::Members(leaders, members) = start {
                self.attach_groups(kernel.flag("LOADS_MEMBERS", true).address("leaders", leaders, false), members);
            }
            if is_last {
                attach_results(&mut kernel);
                return cx.launch(kernel, workgroups);
            }
            let keys = cx.scratch(DType::I32, &shape![rows, sorted_length, 2])?;
            store_keys(&mut kernel, &keys);
            cx.launch(kernel, workgroups)?;
            earlier = Some(Runs { keys, length: sorted_length, run });
        }
    }

    /// A kernel, the number of keys that it sorts together, and its workgroups.
    fn sort_blocks(&self, cx: &Lowering, rows: Size, length: Size) -> (Kernel, usize, Size) {
        /// A block's time grows with its size, so a long row starts with small ones if they leave few enough.
        const SMALL_BLOCK: usize = 512;
        let longest = length.upper();
        let is_selection = longest > MAX_BLOCK && 8 * self.kept.upper() <= SMALL_BLOCK && longest <= 64 * SMALL_BLOCK;
        let block = power_of_two(longest, if is_selection { SMALL_BLOCK } else { MAX_BLOCK } as u32) as usize;
        let (held, blocks) = (block.max(256), length.div_ceil(block));
        let threads = (held as u32 / 4).max(128).min(1 << cx.caps.max_threads.ilog2());
        let mut kernel = Kernel::new(shader!("sort/blocks.comp"), "sort_blocks", threads);
        kernel.define("BLOCK", block).define("HELD", held).divisor("BLOCKS", blocks).uint("ALL_BLOCKS", rows * blocks);
        kernel.shared_bytes = 8 * held as u32;
        (kernel, block, (rows * blocks).div_ceil(held / block))
    }
}

fn store_keys(kernel: &mut Kernel, keys: &Operand) {
    kernel.flag("STORES_KEYS", true).address("sorted", keys, true);
}

/// Whether sorting so many `rows` is mostly waiting at barriers.
fn is_small(caps: &Caps, rows: Size, length: Size) -> bool {
    !caps.is_cpu && rows.upper() <= caps.compute_units as usize && length.upper() <= caps.usual_threads() as usize
}

fn count_ranks(rows: Size, length: Size) -> (Kernel, usize, Size) {
    let threads = length.upper().next_power_of_two().max(32);
    let mut kernel = Kernel::new(shader!("sort/ranks.comp"), "sort_ranks", threads as u32);
    kernel.shared_bytes = 8 * threads as u32;
    (kernel, threads, rows)
}

fn merge(cx: &Lowering, rows: Size, runs: &Runs) -> (Kernel, usize, Size) {
    let (count, threads) = (runs.length.upper().div_ceil(runs.run), cx.caps.usual_threads());
    let passes = (count - 1).ilog(MAX_MERGED) + 1;
    let merged = (2..MAX_MERGED).find(|merged| merged.pow(passes) >= count).unwrap_or(MAX_MERGED);
    let mut kernel = Kernel::new(shader!("sort/merge.comp"), "sort_merge", threads);
    kernel.define("MERGED", merged).divisor("RUN", runs.run).divisor("ROW", runs.length);
    let workgroups = kernel.one_thread_for_each(rows * runs.length);
    (kernel, merged * runs.run, workgroups)
}

impl Access {
    /// `operand` over (nothing, row, place), where rows run along `axis`.
    pub fn rows(operand: &Operand, axis: usize) -> Self {
        Space::rows(operand.layout.rank(), axis).access(operand)
    }
}
