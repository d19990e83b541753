//! A syntax tree as RON text, for a graph that was not read from any: errors show it, and a user can save it.

use std::fmt::Write;

use super::syntax::{Kind, Name, Tree};
use crate::error::Span;

/// The text of `value`, in which each part's span is set to its place. Brackets up to `broken` deep take a line for
/// each item.
pub fn write(value: &mut Tree, broken: usize) -> String {
    let mut writer = Writer { text: String::new(), depth: 0, broken };
    writer.value(value);
    writer.text
}

struct Writer {
    text: String,
    depth: usize,
    broken: usize,
}

impl Writer {
    fn since(&self, start: usize) -> Span {
        Span { start: start as u32, end: self.text.len() as u32 }
    }

    fn put(&mut self, text: std::fmt::Arguments) -> Span {
        let start = self.text.len();
        let _a_string_has_room = self.text.write_fmt(text);
        self.since(start)
    }

    fn value(&mut self, value: &mut Tree) {
        let start = self.text.len();
        match &mut value.kind {
            Kind::None => self.text += "None",
            Kind::Bool(truth) => drop(self.put(format_args!("{truth}"))),
            Kind::Number(whole)
                if whole.fract() == 0.0 && whole.abs() < 1e16 && (*whole != 0.0 || whole.is_sign_positive()) =>
            {
                self.put(format_args!("{whole}"));
            }
            Kind::Number(number) => drop(self.put(format_args!("{number:?}"))),
            Kind::Text(text) => drop(self.put(format_args!("{text:?}"))),
            Kind::List(items) => self.items(["[", "]"], items, false, Self::value),
            Kind::Map(entries) if entries.is_empty() => self.text += "{}",
            Kind::Map(entries) => self.items(["{ ", " }"], entries, true, Self::entry),
            Kind::Record(fields) => self.items(["(", ")"], fields, true, Self::field),
            Kind::Tagged(tagged) => {
                tagged.0.span = self.put(format_args!("{}", tagged.0.text));
                if let Some(arguments) = &mut tagged.1 {
                    match &mut arguments.kind {
                        Kind::List(items) => self.items(["(", ")"], items, false, Self::value),
                        _ => self.value(arguments),
                    }
                    arguments.span = self.since(start);
                }
            }
        }
        value.span = self.since(start);
    }

    fn items<T>(&mut self, [open, close]: [&str; 2], items: &mut [T], may_break: bool, item: fn(&mut Self, &mut T)) {
        let (breaks, indent) = (may_break && self.depth < self.broken, "    ".repeat(self.depth));
        self.text += if breaks { open.trim() } else { open };
        self.depth += 1;
        for (index, entry) in items.iter_mut().enumerate() {
            if breaks {
                self.put(format_args!("\n{indent}    "));
            } else if index > 0 {
                self.text += ", ";
            }
            item(self, entry);
            if breaks {
                self.text += ",";
            }
        }
        self.depth -= 1;
        if breaks {
            self.put(format_args!("\n{indent}"));
        }
        self.text += if breaks { close.trim() } else { close };
    }

    fn field(&mut self, (name, value): &mut (Name, Tree)) {
        name.span = self.put(format_args!("{}", name.text));
        self.text += ": ";
        self.value(value);
    }

    fn entry(&mut self, (name, value): &mut (Name, Tree)) {
        name.span = self.put(format_args!("{:?}", name.text));
        self.text += ": ";
        self.value(value);
    }
}
