//! Text from a language model.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use graphrun::{ChatOptions, FileAccess, Graph, Session, Tokenizer};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::device::Device;
use crate::errors::OrRaise;
use crate::process::{Owned, claim_process};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    system: Option<String>,
    raw: bool,
    max_tokens: Option<usize>,
    temperature: f64,
    top_k: usize,
    top_p: f64,
    seed: Option<u64>,
    context: usize,
    float: String,
    mmap: bool,
}

#[pyclass(frozen)]
pub struct Chat(Owned<Mutex<graphrun::Chat>>);

impl Chat {
    fn detached<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut graphrun::Chat) -> graphrun::Result<T> + Send,
    ) -> PyResult<T> {
        claim_process()?;
        let chat = &mut *self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        py.detach(|| work(chat)).or_raise()
    }
}

#[pymethods]
impl Chat {
    #[new]
    fn new(py: Python, path: PathBuf, device: &Device, options: Options) -> PyResult<Self> {
        claim_process()?;
        let mut chosen = ChatOptions::default();
        (chosen.system, chosen.raw, chosen.max_tokens) = (options.system, options.raw, options.max_tokens);
        (chosen.temperature, chosen.top_k, chosen.top_p) = (options.temperature, options.top_k, options.top_p);
        (chosen.seed, chosen.context, chosen.float) =
            (options.seed, options.context, options.float.parse().or_raise()?);
        let open = || {
            let graph = Graph::load_with(&path, if options.mmap { FileAccess::Mapped } else { FileAccess::Copied })?;
            let session = |graph: &Graph| Session::new(&device.0, graph);
            graphrun::Chat::new(&device.0, graph, Tokenizer::open(&path)?, &chosen, session)
        };
        let chat = py.detach(open).or_raise()?;
        Ok(Self(Mutex::new(chat).into()))
    }

    fn send(&self, py: Python, prompt: &str) -> PyResult<()> {
        self.detached(py, |chat| chat.send(prompt).map(drop))
    }

    /// The next piece of the answer, unless that has ended.
    fn next_text(&self, py: Python) -> PyResult<Option<String>> {
        self.detached(py, |chat| chat.next().transpose())
    }
}
