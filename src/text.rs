//! Wording shared by messages and printed plans.

/// `text` with its control and direction characters spelled out, so that it cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => result.extend(c.escape_default()),
            false => result.push(c),
        }
    }
    result
}

/// The name among `known` of which `wrong` is likely a misspelling.
pub(crate) fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let max_distance = (wrong.chars().count() / 3).clamp(1, 4);
    let (distance, name) = known
        .into_iter()
        .filter(|name| name.len().abs_diff(wrong.len()) <= 4 * max_distance && wrong.len() <= 256)
        .take(20_000)
        .map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name))
        .min_by_key(|&(distance, _)| distance)?;
    (distance <= max_distance).then_some(name)
}

/// Advice for a name that is not among `known`: the nearest one, or all of them when they are few.
pub(crate) fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const MAX_LISTED: usize = 24;
    let known = Vec::from_iter(indexmap::IndexSet::<&str>::from_iter(known));
    match nearest(wrong, known.iter().copied()) {
        Some(name) => Some(format!("did you mean {name:?}?")),
        None if (1..=MAX_LISTED).contains(&known.len()) => Some(format!("the choices are {}", known.join(", "))),
        None => None,
    }
}

/// A size in the largest binary unit that keeps it at 1 or more.
pub(crate) fn bytes(count: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match count.checked_ilog2().unwrap_or(0) as usize / 10 {
        0 => format!("{count} B"),
        unit => format!("{:.1} {}", count as f64 / (1u64 << (10 * unit)) as f64, UNITS[unit - 1]),
    }
}

/// "1 step", "2 steps".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
