//! Printing that no name can turn into terminal commands, and that a closed pipe cannot upset.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressStyle};

use super::{Failure, Outcome};

/// `println!` for results.
macro_rules! out {
    ($($line:tt)*) => { $crate::cli::output::write_out(&format!($($line)*)) };
}

/// `eprintln!` for everything else.
macro_rules! note {
    ($($line:tt)*) => { $crate::cli::output::write_note("", &format!($($line)*)) };
}

pub(crate) use {note, out};

/// The first failure to write a result, other than to a reader that has had enough.
static WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

/// `text` with every control character but line breaks and tabs spelled out, in a way that JSON also reads.
fn harmless(text: &str) -> String {
    let steers = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) { result += &format!("\\u{:04x}", u32::from(c)) } else { result.push(c) }
    }
    result
}

pub fn write_out(text: &str) {
    stream(&format!("{text}\n"));
}

/// Writes part of a line at once, and gives whether it could.
pub fn stream(text: &str) -> bool {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(harmless(text).as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => return true,
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => drop(WRITE_ERROR.set(error)),
        Err(_) => {}
    }
    false
}

pub fn write_note(prefix: &str, text: &str) {
    let _nowhere_left_to_complain = writeln!(io::stderr(), "{prefix}{}", harmless(text));
}

pub fn error(message: &str) {
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    write_note(if has_colour { "\x1b[1;31merror\x1b[0m: " } else { "error: " }, message);
}

/// Such as `[1, tokens, 64]`.
pub fn listed(items: &[impl Display]) -> String {
    format!("[{}]", Vec::from_iter(items.iter().map(|item| item.to_string().escape_debug().to_string())).join(", "))
}

/// Fails if results were lost, as on a full disk.
pub fn finish() -> Outcome {
    WRITE_ERROR.get().map_or(Ok(()), |error| Err(Failure::failed(format!("cannot write to standard output: {error}"))))
}

/// A bar of `total` bytes on standard error, which is hidden unless that is a terminal.
pub fn progress_bar(total: u64, label: &'static str) -> ProgressBar {
    bar(total, label, "{msg} [{bar:30}] {bytes}/{total_bytes} {bytes_per_sec}")
}

/// The same for a count of things, whose total is set later.
pub fn counting_bar(label: &'static str) -> ProgressBar {
    bar(1, label, "{msg} [{bar:30}] {pos}/{len} {elapsed}")
}

fn bar(total: u64, label: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_message(label)
}
