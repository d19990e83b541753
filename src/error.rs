//! The one error type: a kind to match on, and a message that shows its place in the graph file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::text;

/// The result of every call in this crate that can fail.
///
/// ```
/// fn load() -> graphrun::Result<graphrun::Graph> {
///     graphrun::Graph::load("graphs/lora_merge.ron")
/// }
/// assert!(load().is_ok());
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
///
/// ```
/// use graphrun::{ErrorKind, Graph};
/// assert_eq!(Graph::parse("Graph(version: 2)").unwrap_err().kind(), ErrorKind::Invalid);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A graph, tensor, file or argument is wrong or cannot be read.
    Invalid,
    /// The graph is sound, but the target cannot run it.
    Unsupported,
    /// There is no Vulkan driver, or no device that graphrun can use.
    NoDevice,
    /// The device or the host has too little memory.
    OutOfMemory,
    /// The device was reset or removed. Its sessions are of no further use.
    DeviceLost,
    /// A run failed: an index out of range, a driver's error, or a file that could not be written.
    Failed,
}

/// A way out of an error, for a program to put in its own users' terms, as the command does with its flags.
///
/// ```
/// use graphrun::{Graph, Remedy, Target};
/// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: ["n"]) }, outputs: ["x"])"#)?;
/// let error = graph.plan(&Target::portable()).unwrap_err();
/// assert_eq!(error.remedy(), Some(&Remedy::SetParam("n".to_owned())));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Give a tensor for the input of this name.
    GiveInput(String),
    /// Give this param or dimension a value, as [`Graph::set`](crate::Graph::set) does.
    SetParam(String),
    /// Take the weights of this name from elsewhere, as [`Graph::set_weights`](crate::Graph::set_weights) does.
    ReplaceWeights(String),
    /// Choose a 16-bit type with [`Graph::set_float`](crate::Graph::set_float).
    NarrowerFloat,
    /// Bound the work in each submission.
    SplitSubmissions,
    /// Give this param the value that its weights' metadata lacks, as [`Graph::set`](crate::Graph::set) does.
    OverrideParam(String),
    /// Accept that doubles are narrowed, by choosing any type with [`Graph::set_float`](crate::Graph::set_float).
    ChooseFloat,
    /// Choose `BF16`, or [keep](crate::Graph::keep_in_f32) the nodes of these names in f32.
    WiderFloat(Vec<String>),
}

/// A range of bytes in a graph's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

/// A graph's text, and the name under which messages show it.
#[derive(Debug)]
pub(crate) struct SourceText {
    pub name: String,
    pub text: String,
    /// The files that it includes. Spans count on through each of them, after the end of its own text.
    included: Vec<Arc<SourceText>>,
}

impl SourceText {
    pub fn new(name: String, text: String) -> Self {
        Self { name, text, included: Vec::new() }
    }

    /// Adds the text of a file that it includes, and gives the place at which the spans in that start.
    pub fn include(&mut self, included: Arc<Self>) -> u32 {
        let start = self.files().map(|file| file.text.len() as u32).sum();
        self.included.push(included);
        start
    }

    /// The name and the line of `span`, as in `net.ron:12`.
    pub fn place(&self, span: Span) -> String {
        let (file, span) = self.locate(span);
        let before = file.text.bytes().take(span.start as usize);
        format!("{}:{}", file.name, 1 + before.filter(|&byte| byte == b'\n').count())
    }

    fn files(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.included.iter().map(Arc::as_ref))
    }

    /// The file that holds `span`, and the span within that.
    fn locate(&self, span: Span) -> (&Self, Span) {
        let mut within = span;
        for file in self.files() {
            let length = file.text.len() as u32;
            if within.start < length {
                return (file, within);
            }
            within = Span { start: within.start - length, end: within.end - length };
        }
        (self, span)
    }
}

/// A failure. `Display` gives the whole report: cause, underlined source and way out.
///
/// ```
/// let text = r#"(version: 1, consts: { "x": (dtype: F32, shape: [], data: Zeros) }, outputs: ["xx"])"#;
/// let error = graphrun::Graph::parse(text)?.plan(&graphrun::Target::portable()).unwrap_err();
/// assert_eq!(error.message(), r#"there is no tensor named "xx""#);
/// assert!(error.to_string().contains(r#"did you mean "x"?"#));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    span: Option<Span>,
    source: Option<Arc<SourceText>>,
    notes: Vec<String>,
    help: Option<String>,
    remedy: Option<Remedy>,
    causes: Vec<Error>,
}

/// An [`ErrorKind::Invalid`] error, from format arguments.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::error::Error::new($crate::error::ErrorKind::Invalid, format!($($message)*)) };
}

/// An [`ErrorKind::Unsupported`] error, from format arguments.
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::error::Error::new($crate::error::ErrorKind::Unsupported, format!($($message)*)) };
}

pub(crate) use {invalid, unsupported};

impl Error {
    /// The category, for callers that react to some failures.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause alone, without source or advice. Its wording may change between releases.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The failures that this one sums up, such as one for each node that a target cannot run.
    ///
    /// ```
    /// let text = r#"(version: 1, inputs: { "x": (dtype: Q8_0, shape: [32]) }, nodes: { "y": Exp(x: "x") }, outputs: ["y"])"#;
    /// let error = graphrun::Graph::parse(text)?.plan(&graphrun::Target::portable()).unwrap_err();
    /// assert_eq!(error.causes()[0].message(), r#"Exp "y": Exp cannot read Q8_0"#);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn causes(&self) -> &[Error] {
        &self.0.causes
    }

    /// What the caller can change to get past it, where that is one of the usual things.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.0.remedy.as_ref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (message, notes, causes) = (message.into(), Vec::new(), Vec::new());
        Self(Box::new(Details { kind, message, span: None, source: None, notes, help: None, remedy: None, causes }))
    }

    pub(crate) fn reading(path: &Path, cause: impl fmt::Display) -> Self {
        invalid!("cannot read {}: {cause}", path.display())
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn no_thread(cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Failed, format!("cannot start a thread: {cause}"))
    }

    pub(crate) fn writing(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, format!("cannot write {}: {cause}", path.display()))
    }

    /// Sets the place, unless a more exact one is already known.
    pub(crate) fn at(mut self, span: Span) -> Self {
        self.0.span.get_or_insert(span);
        self
    }

    /// Says which text its place is in. One that has no place yet may still get one in the file that calls this one.
    pub(crate) fn in_source(mut self, source: &Arc<SourceText>) -> Self {
        if self.0.span.is_some() {
            self.0.source.get_or_insert_with(|| source.clone());
        }
        self.0.causes = self.0.causes.drain(..).map(|cause| cause.in_source(source)).collect();
        self
    }

    /// Puts what was being worked on before the message.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub(crate) fn note(mut self, note: impl Into<String>) -> Self {
        self.0.notes.push(note.into());
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    pub(crate) fn remedied_by(mut self, remedy: Remedy) -> Self {
        self.0.remedy = Some(remedy);
        self
    }

    pub(crate) fn caused_by(mut self, causes: Vec<Error>) -> Self {
        self.0.causes = causes;
        self
    }

    /// Adds "did you mean", or else a list of the names that would do.
    pub(crate) fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match text::suggestion(wrong, known) {
            Some(help) => self.help(help),
            None => self,
        }
    }

    fn report(&self) -> Group<'_> {
        let Details { message, span, source, notes, help, .. } = &*self.0;
        let mut group = Group::with_title(Level::ERROR.primary_title(text::printable(message)));
        if let (Some(span), Some(source)) = (span, source) {
            let (source, span) = source.locate(*span);
            let text = &source.text;
            let start = text.floor_char_boundary(span.start as usize);
            let spanned = &text[start..text.floor_char_boundary(span.end as usize).max(start)];
            let end = start + spanned.lines().next().unwrap_or_default().trim_end().len();
            let underline = AnnotationKind::Primary.span(start..end);
            group = group.element(Snippet::source(text).path(text::printable(&source.name)).annotation(underline));
        }
        group
            .elements(notes.iter().map(|note| Level::NOTE.message(text::printable(note))))
            .elements(help.iter().map(|help| Level::HELP.message(text::printable(help))))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Finding a line costs a pass over the text, so a long list shows the source of its first few.
        const SHOWN_IN_FULL: usize = 20;
        let report = Renderer::plain().render(&[self.report()]);
        let lines: Vec<_> = report.trim_start_matches("error: ").lines().map(text::printable).collect();
        f.write_str(&lines.join("\n"))?;
        for (index, cause) in self.0.causes.iter().enumerate() {
            match index < SHOWN_IN_FULL {
                true => write!(f, "\n\n{cause}")?,
                false => write!(f, "\n{}", text::printable(cause.message()))?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
