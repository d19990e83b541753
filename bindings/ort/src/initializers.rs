//! The values that a program has put in place of a model's initializers, by `AddInitializer`.
//!
//! ORT gives those only to its CPU, and shows a provider the model's own. But they are among the session's options. So a
//! session with a copy of those options is asked for them, whose model has only empty initializers of the same names.

use std::collections::HashMap;
use std::ptr::{null, null_mut};

use ort_sys::{GraphOptimizationLevel, OrtLoggingLevel, OrtSessionOptions, OrtValue};
use prost::Message;

use crate::api::{Owned, Result, api, call, get};
use crate::boundary::c_text;
use crate::proto;
use crate::value::Tensor;

/// A session's options, less all that would have another session write files, log or start threads.
pub struct Probe(Owned<OrtSessionOptions>);

/// The tensors borrow from the values.
#[derive(Default)]
pub struct Added {
    pub tensors: HashMap<String, Tensor>,
    _values: Vec<Owned<OrtValue>>,
}

impl Probe {
    /// `entries` are those of its configuration.
    ///
    /// # Safety
    ///
    /// `options` must be alive.
    pub unsafe fn new(options: *const OrtSessionOptions, entries: &[(String, String)]) -> Result<Self> {
        const NO_FILE: [ort_sys::os_char; 1] = [0];
        const OVERRULED: [(&str, &str); 2] = [("session.load_model_format", "ONNX"), ("ep.context_enable", "0")];
        // ORT warns of each entry that is set again.
        let differs = |(key, value): &(&str, &str)| entries.iter().any(|entry| entry.0 == *key && entry.1 != *value);
        // SAFETY: only the copy is changed, and ORT copies each text.
        unsafe {
            let copy = Owned(get!(CloneSessionOptions(options))?, api().ReleaseSessionOptions);
            call!(SetSessionLogSeverityLevel(copy.0, OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL as i32))?;
            call!(SetSessionGraphOptimizationLevel(copy.0, GraphOptimizationLevel::ORT_DISABLE_ALL))?;
            call!(SetOptimizedModelFilePath(copy.0, NO_FILE.as_ptr()))?;
            call!(DisableProfiling(copy.0))?;
            call!(SetIntraOpNumThreads(copy.0, 1))?;
            call!(SetInterOpNumThreads(copy.0, 1))?;
            for (key, value) in OVERRULED.into_iter().filter(differs) {
                call!(AddSessionConfigEntry(copy.0, c_text(key).as_ptr(), c_text(value).as_ptr()))?;
            }
            Ok(Self(copy))
        }
    }

    /// Those of the initializers, given with their element types, that the program has added.
    pub fn added(&self, initializers: &HashMap<String, i32>) -> Result<Added> {
        if initializers.is_empty() {
            return Ok(Added::default());
        }
        let (model, names) = (handing_on(initializers), Vec::from_iter(initializers.keys().map(|name| c_text(name))));
        let pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let mut outputs = vec![null_mut(); names.len()];
        // SAFETY: the environment is the program's own, held once more. There is room for an output of each name, and each
        // tensor is kept with its value.
        unsafe {
            let level = OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING;
            let environment = Owned(get!(CreateEnv(level, c"graphrun".as_ptr()))?, api().ReleaseEnv);
            let session = get!(CreateSessionFromArray(environment.0, model.as_ptr().cast(), model.len(), self.0.0))?;
            let session = Owned(session, api().ReleaseSession);
            call!(Run(session.0, null(), null(), null(), 0, pointers.as_ptr(), names.len(), outputs.as_mut_ptr()))?;
            let values = Vec::from_iter(outputs.into_iter().map(|output| Owned(output, api().ReleaseValue)));
            let mut tensors = HashMap::new();
            for (name, value) in initializers.keys().zip(&values) {
                tensors.extend(Some((name.clone(), Tensor::of(value.0)?)).filter(|(_, tensor)| tensor.len > 0));
            }
            Ok(Added { tensors, _values: values })
        }
    }
}

/// A model whose outputs are empty initializers.
fn handing_on(initializers: &HashMap<String, i32>) -> Vec<u8> {
    let mut graph = proto::Graph::default();
    for (name, &element) in initializers {
        let declared = proto::Type { tensor: Some(proto::TensorType { element, shape: None }) };
        graph.outputs.push(proto::ValueInfo { name: name.clone(), declared });
        graph.initializers.push(proto::Tensor { name: name.clone(), element, shape: vec![0], ..Default::default() });
    }
    let opsets = vec![proto::Opset { domain: String::new(), version: 21 }];
    proto::Model { ir_version: 10, graph, opsets }.encode_to_vec()
}
