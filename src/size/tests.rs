//! Random arithmetic on sizes, beside the same on numbers.

use std::cell::Cell;

use proptest::prelude::*;

use super::{Size, Values, dimension, trace, without_guards, working_on};

thread_local! {
    /// The node whose guards are to be lost.
    pub static UNGUARDED: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// What to do, and with which two of the sizes so far.
type Move = (u8, usize, usize);

/// The sizes that `moves` make from `start`. Comparisons steer it, as they do a planner.
fn work(start: &[Size], moves: &[Move]) -> Vec<Size> {
    let mut sizes = [start, &[1, 2, 3, 4, 8].map(Size::signed)].concat();
    for &(operation, a, b) in moves {
        let (a, b) = (sizes[a % sizes.len()], sizes[b % sizes.len()]);
        let choose = |truth: bool| if truth { a + 1 } else { b * 2 };
        let size = match operation {
            0 => a + b,
            1 => a - b,
            2 => a * b,
            3 => a / b.max(1),
            4 => a % b.max(1),
            5 => a.div_ceil(b.max(1)),
            6 => a.min(b),
            7 => a.max(b),
            8 => choose(a == b),
            9 => choose(a < b),
            10 => choose(a.is_multiple_of(b.max(1))),
            _ => Size::signed(a.pinned_signed()),
        };
        // Far from saturating, where formulas need not agree.
        sizes.push(size.min(1 << 20).max(Size::signed(-1 << 20)));
    }
    sizes
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn wherever_the_guards_hold_a_formula_gives_what_numbers_do(
        first in [0..=6i64, 2..=8, 0..=12],
        moves in prop::collection::vec((0..12u8, any::<usize>(), any::<usize>()), 1..8),
    ) {
        let (traced, formulas) = trace(|| {
            let start = [dimension("a", first[0], 0..=6), dimension("b", first[1], 2..=8), dimension("c", first[2], 0..=12)];
            let sizes = work(&start, &moves);
            Vec::from_iter(sizes.into_iter().map(|size| (size, size.upper(), size.is_always_multiple_of(2))))
        });
        let mut values = Values::default();
        prop_assert!(formulas.admit(&first, &mut values));
        // One past each end too, which a dimension that a guard gives may reach.
        for point in (0..8 * 9 * 14).map(|index| [index % 8, 1 + index / 8 % 9, index / 72]) {
            if !formulas.admit(&point, &mut values) {
                continue;
            }
            formulas.evaluate(&point, &mut values);
            for (&(mut size, upper, is_even), number) in traced.iter().zip(work(&point.map(Size::signed), &moves)) {
                size.update(&values);
                prop_assert_eq!(size.current_signed(), number.current_signed(), "at {:?}", point);
                prop_assert!(size.current() <= upper && (!is_even || size.current_signed() % 2 == 0), "at {:?}", point);
            }
        }
    }
}

#[test]
fn what_the_ranges_or_the_algebra_settle_needs_no_guard() {
    let ((), formulas) = trace(|| {
        let (batch, tokens) = (dimension("batch", 3, 2..=4), dimension("tokens", 20, 17..=64));
        assert!(tokens > batch && tokens != 1 && batch * tokens * 384 / (batch * 32) == tokens * 12);
        assert!((tokens + 1) / 2 / 2 == (tokens + 1) / 4 && tokens.min(512) == tokens);
        assert_eq!(((batch * tokens).upper(), (tokens - batch).lower(), tokens.known()), (256, 13, None));
        assert_eq!(without_guards(|| tokens.pinned()), 20);
    });
    assert!(formulas.guards.is_empty(), "{:?}", formulas.guards);
}

#[test]
fn a_guard_says_what_it_holds_and_who_asked() {
    let (text, formulas) = trace(|| {
        let [past, tokens, total] =
            [("past", 9), ("tokens", 3), ("total", 12)].map(|(name, at)| dimension(name, at, 1..=64));
        working_on("the shape of", "mask");
        assert!(past + tokens == total && tokens < 5);
        format!("{:?}", total * 2)
    });
    let guards = Vec::from_iter(formulas.guards.iter().map(|guard| (guard.condition.as_str(), &*guard.cause.subject)));
    assert_eq!(guards, [("past + tokens == total", "mask"), ("tokens <= 4", "mask")]);
    assert_eq!(text, "2 * past + 2 * tokens");
}
