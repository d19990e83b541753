//! The GEMM tiles, as data, and the choice among them.
//!
//! The rates were fitted on an H200 (docs/performance.md). They only rank tiles, and their order
//! holds on other GPUs: a large tile is faster per product, and a small one fills the device sooner.

use super::Lowering;
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    /// Plain f32 arithmetic on a block of registers, `[rows, columns]` in each thread.
    Tiled([u32; 2]),
    /// `KHR_cooperative_matrix`, on `[rows, columns]` in each subgroup.
    Subgroup([u32; 2]),
    /// The same where the matrices' layout is known. Each subgroup has all of the shorter side, and 32 of the longer.
    Quad,
    /// `NV_cooperative_matrix2`, with this many threads.
    Workgroup(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub tier: Tier,
    /// Rows, columns and depth.
    pub size: [u32; 3],
    /// Multiply-adds per nanosecond in a busy compute unit.
    rate: f64,
    /// How many of its workgroups a compute unit holds.
    resident: usize,
    /// Nanoseconds for one step in depth when nothing hides the wait for memory.
    latency: f64,
}

const fn tile(tier: Tier, size: [u32; 3], rate: f64, resident: usize, latency: f64) -> Tile {
    Tile { tier, size, rate, resident, latency }
}

const TILES: &[Tile] = &[
    tile(Tier::Quad, [128, 256, 64], 1580.0, 1, 1280.0),
    tile(Tier::Quad, [256, 128, 64], 1540.0, 1, 1280.0),
    tile(Tier::Quad, [128, 64, 64], 1130.0, 3, 650.0),
    tile(Tier::Quad, [64, 128, 64], 1100.0, 3, 650.0),
    tile(Tier::Quad, [128, 32, 64], 600.0, 4, 650.0),
    tile(Tier::Quad, [32, 128, 64], 600.0, 4, 650.0),
    tile(Tier::Workgroup(256), [128, 256, 64], 960.0, 1, 900.0),
    tile(Tier::Workgroup(256), [128, 128, 64], 900.0, 2, 700.0),
    tile(Tier::Workgroup(128), [64, 64, 64], 600.0, 4, 450.0),
    tile(Tier::Workgroup(128), [32, 32, 32], 100.0, 4, 900.0),
    tile(Tier::Subgroup([64, 64]), [256, 128, 32], 1040.0, 1, 900.0),
    tile(Tier::Subgroup([64, 64]), [128, 128, 32], 1050.0, 2, 700.0),
    tile(Tier::Subgroup([64, 32]), [128, 128, 64], 1000.0, 2, 900.0),
    tile(Tier::Subgroup([64, 32]), [256, 64, 64], 850.0, 2, 1000.0),
    tile(Tier::Subgroup([32, 64]), [64, 256, 64], 850.0, 2, 1000.0),
    tile(Tier::Subgroup([32, 32]), [128, 64, 64], 750.0, 2, 700.0),
    tile(Tier::Subgroup([32, 32]), [64, 128, 64], 750.0, 2, 700.0),
    tile(Tier::Subgroup([32, 32]), [64, 64, 64], 620.0, 4, 600.0),
    tile(Tier::Subgroup([16, 16]), [32, 32, 64], 300.0, 8, 500.0),
    tile(Tier::Subgroup([16, 16]), [32, 32, 16], 150.0, 8, 400.0),
    tile(Tier::Tiled([8, 16]), [128, 128, 16], 168.0, 2, 2200.0),
    tile(Tier::Tiled([8, 8]), [128, 64, 16], 152.0, 4, 1400.0),
    tile(Tier::Tiled([8, 4]), [64, 64, 16], 110.0, 6, 800.0),
    tile(Tier::Tiled([4, 4]), [32, 32, 16], 60.0, 12, 600.0),
];

/// For products that are one step deep, whose time goes into their results. Few sums let many workgroups wait at once.
const SHALLOW_TILES: [[u32; 3]; 3] = [[128, 32, 32], [128, 32, 64], [128, 32, 128]];

/// How an operand can be read.
#[derive(Clone, Copy)]
pub struct Reading {
    pub is_along_depth: bool,
    /// Its dtype, unless its loader has more to do than load it.
    pub stored: Option<DType>,
    /// The stride between its lines, if a tensor layout can load it.
    pub pitch: Option<usize>,
}

/// What the choice of a tile depends on.
pub struct Problem {
    /// Batches, rows, columns and depth.
    pub size: [usize; 4],
    /// The operands' type in matrix units, if they are to be used.
    pub matrices: Option<DType>,
    pub operands: [Reading; 2],
}

impl Tile {
    pub fn threads(&self, subgroup_size: u32) -> u32 {
        let [rows, columns, _] = self.size;
        match self.tier {
            Tier::Tiled([m, n]) => rows * columns / (m * n),
            Tier::Subgroup([m, n]) => rows * columns / (m * n) * subgroup_size,
            Tier::Quad => rows.max(columns),
            Tier::Workgroup(threads) => threads,
        }
    }

    /// The 16-byte words of shared memory that stage each operand. Each line has one of padding,
    /// which spreads a column over the memory's banks.
    pub fn staged_words(&self, problem: &Problem) -> [u32; 2] {
        [0, 1].map(|side| {
            let (rows, depth, operand) = (self.size[side], self.size[2], problem.operands[side]);
            match self.tier {
                Tier::Tiled(_) => depth * (rows / 4 + 1),
                Tier::Quad if rows > self.size[1 - side] => 0,
                Tier::Quad => rows * depth / 8 * if problem.size[3] > depth as usize { 2 } else { 1 },
                Tier::Workgroup(_) if operand.pitch.is_some() => 0,
                _ if operand.is_along_depth => rows * (depth / 8 + 1),
                _ => depth * (rows / 8 + 1),
            }
        })
    }

    /// All the words of shared memory that it declares.
    pub fn shared_words(&self, cx: &Lowering, problem: &Problem) -> u32 {
        let staged: u32 = self.staged_words(problem).iter().sum();
        match (self.tier, problem.matrices.and_then(|dtype| cx.caps.subgroup_matrix(dtype))) {
            (Tier::Subgroup([_, n]), Some(shape)) => staged.max(self.threads(1) * shape.m * (n / 4 + 1)),
            _ => staged,
        }
    }

    pub fn shared_bytes(&self, cx: &Lowering, problem: &Problem) -> u32 {
        let reserved = if matches!(self.tier, Tier::Workgroup(_)) { cx.caps.reserved_shared_bytes() } else { 0 };
        16 * self.shared_words(cx, problem) + reserved
    }

    fn fits(&self, cx: &Lowering, problem: &Problem) -> bool {
        // More sums than this in a thread would spill from its registers.
        const MOST_SUMS: u32 = 128;
        let subgroup_size = cx.caps.subgroup_size.unwrap_or(1);
        let has_tier = match (self.tier, problem.matrices) {
            (Tier::Tiled(_), None) => true,
            (Tier::Subgroup([m, n]), Some(dtype)) => {
                cx.caps.subgroup_matrix(dtype).is_some_and(|shape| {
                    // A step is unrolled. With narrow subgroups and small matrices, as on lavapipe, a large one takes a minute to compile.
                    m * n <= MOST_SUMS * subgroup_size
                        && m * n * self.size[2] <= shape.m * shape.n * shape.k * subgroup_size.max(8)
                })
            }
            (Tier::Quad, Some(dtype)) => {
                cx.caps.has_quad_matrix(dtype) && problem.operands.iter().all(|operand| operand.stored.is_some())
            }
            (Tier::Workgroup(threads), Some(dtype)) => cx.caps.has_workgroup_matrix(dtype, threads, self.size),
            _ => false,
        };
        has_tier
            && self.threads(subgroup_size) <= cx.caps.max_threads
            && self.shared_bytes(cx, problem) <= cx.caps.shared_bytes
    }

    /// How many times longer it takes for the way in which the operands must be read.
    fn handicap(&self, problem: &Problem) -> f64 {
        let ([a, b], [rows, columns, _]) = (problem.operands, self.size.map(f64::from));
        match self.tier {
            // Staging by hand forgoes the driver's own pipelining of loads.
            Tier::Workgroup(_) if a.pitch.is_none() || b.pitch.is_none() => 1.6,
            // The work of decoding, transposing or gathering a chunk serves the whole of the tile's other side.
            _ if problem.matrices.is_some() => {
                let work = |operand: Reading| match self.tier {
                    _ if operand.stored.is_some_and(DType::is_quantised) => 64.0,
                    Tier::Quad if !operand.is_along_depth => 64.0,
                    Tier::Quad if operand.pitch.is_none() => 12.0,
                    _ => 0.0,
                };
                1.0 + work(a) / columns + work(b) / rows
            }
            _ => 1.0,
        }
    }

    /// An estimate in nanoseconds, with the depth cut into `splits`.
    fn time(&self, cx: &Lowering, problem: &Problem, splits: usize) -> f64 {
        let ([batches, m, n, k], [rows, columns, depth]) = (problem.size, self.size.map(|side| side as usize));
        let workgroups = batches * m.div_ceil(rows) * n.div_ceil(columns) * splits;
        let per_unit = workgroups.div_ceil(cx.caps.compute_units as usize) as f64;
        let steps = k.div_ceil(depth).div_ceil(splits) as f64;
        let is_workgroup = matches!(self.tier, Tier::Workgroup(_));
        let busy = per_unit * steps * (rows * columns * depth) as f64 / self.rate;
        let waiting = (per_unit / self.resident as f64).ceil() * (steps + 2.0) * self.latency;
        let epilogue = per_unit * (rows * columns) as f64 * if is_workgroup { 0.2 } else { 0.1 };
        let combining = if splits > 1 { 3500.0 + (batches * m * n * splits) as f64 * 0.004 } else { 0.0 };
        self.handicap(problem) * busy.max(waiting) + epilogue + combining
    }
}

/// Whether some tile can multiply operands of `dtype` in matrix units.
pub fn has_matrix_tile(cx: &Lowering, dtype: DType) -> bool {
    let operands = [Reading { is_along_depth: true, stored: None, pitch: None }; 2];
    let problem = Problem { size: [1; 4], matrices: Some(dtype), operands };
    TILES.iter().any(|tile| tile.fits(cx, &problem))
}

/// The tile that should be fastest, and the number of parts into which to cut the depth.
pub fn choose(cx: &Lowering, problem: &Problem) -> Option<(Tile, usize)> {
    // Partial sums are scratch, which stays small; and one thread's loop stays within what lavapipe runs.
    const MOST_PARTIAL_SUMS: usize = 8 << 20;
    const MOST_DEPTH: usize = 1 << 16;
    let [batches, m, n, k] = problem.size;
    if m >= 128 && n >= 32 && batches * m * n >= 16 * cx.busy_threads() {
        let mut shallow = SHALLOW_TILES.into_iter().map(|size| tile(Tier::Quad, size, 0.0, 0, 0.0));
        if let Some(tile) = shallow.find(|tile| k <= tile.size[2] as usize && tile.fits(cx, problem)) {
            return Some(searched(cx, problem, tile, 1));
        }
    }
    let fewest = k.div_ceil(MOST_DEPTH);
    let splits = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64].map(|splits| splits * fewest);
    let splits =
        || splits.into_iter().filter(|&splits| splits == fewest || batches * m * n * splits <= MOST_PARTIAL_SUMS);
    let choices =
        TILES.iter().filter(|tile| tile.fits(cx, problem)).flat_map(|tile| splits().map(move |splits| (*tile, splits)));
    let best =
        choices.map(|(tile, splits)| (tile.time(cx, problem, splits), tile, splits)).min_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, tile, splits)| searched(cx, problem, tile, splits))
}

/// The choice, as a search's knobs override it.
fn searched(cx: &Lowering, problem: &Problem, mut tile: Tile, splits: usize) -> (Tile, usize) {
    let knob = |name, choice| cx.target.knob(name, choice);
    let inner = [knob("gemm.inner_rows", 0), knob("gemm.inner_columns", 0)];
    tile.tier = match (knob("gemm.threads", 0), problem.matrices) {
        (0, _) if inner[0] == 0 && knob("gemm.rows", 0) == 0 => tile.tier,
        (0, _) if inner[0] == 0 => Tier::Quad,
        (0, None) => Tier::Tiled(inner),
        (0, Some(_)) => Tier::Subgroup(inner),
        (threads, _) => Tier::Workgroup(threads),
    };
    tile.size = [knob("gemm.rows", tile.size[0]), knob("gemm.columns", tile.size[1]), knob("gemm.depth", tile.size[2])];
    (tile, knob("gemm.splits", splits as u32) as usize)
}
