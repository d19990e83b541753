//! The values that a program has put in place of a model's initializers, by `AddInitializer`.
//!
//! ORT gives those only to its CPU, and shows a provider the model's own. But they are among the session's options. So a
//! session with a copy of those options is asked for them, whose model has only empty initializers of the same names.

use std::collections::HashMap;
use std::ptr::{null, null_mut};

use ort_sys::{
    GraphOptimizationLevel, ONNXTensorElementDataType, OrtAllocatorType, OrtLoggingLevel, OrtMemType,
    OrtSessionOptions, OrtValue,
};
use prost::Message;

use crate::api::{Owned, Result, api, call, config_entries, get};
use crate::boundary::c_text;
use crate::proto;
use crate::value::Tensor;
use crate::view::{Graph, Value};

/// A copy of a session's options.
pub struct Probe(Owned<OrtSessionOptions>);

/// The tensors borrow from the values.
#[derive(Default)]
pub struct Added {
    tensors: HashMap<String, Tensor>,
    _values: Vec<Owned<OrtValue>>,
}

impl Probe {
    /// # Safety
    ///
    /// `options` must be alive.
    pub unsafe fn new(options: *const OrtSessionOptions) -> Result<Self> {
        // SAFETY: the caller promises that.
        Ok(Self(Owned(unsafe { get!(CloneSessionOptions(options)) }?, api().ReleaseSessionOptions)))
    }

    fn copy(&self) -> Result<Owned<OrtSessionOptions>> {
        // SAFETY: its own options are alive.
        unsafe { Self::new(self.0.0) }.map(|copy| copy.0)
    }

    /// The options, less all that would have another session write files, log or start threads.
    fn for_second_session(&self) -> Result<Owned<OrtSessionOptions>> {
        const NO_FILE: [ort_sys::os_char; 1] = [0];
        const OVERRULED: [(&str, &str); 2] = [("session.load_model_format", "ONNX"), ("ep.context_enable", "0")];
        let copy = self.copy()?;
        // SAFETY: only the copy is changed, and ORT copies each text.
        unsafe {
            call!(SetSessionLogSeverityLevel(copy.0, OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL as i32))?;
            call!(SetSessionGraphOptimizationLevel(copy.0, GraphOptimizationLevel::ORT_DISABLE_ALL))?;
            call!(SetOptimizedModelFilePath(copy.0, NO_FILE.as_ptr()))?;
            call!(DisableProfiling(copy.0))?;
            call!(SetIntraOpNumThreads(copy.0, 1))?;
            call!(SetInterOpNumThreads(copy.0, 1))?;
            // ORT warns of each entry that is set again.
            let entries = config_entries(copy.0)?;
            let differs =
                |(key, value): &(&str, &str)| entries.iter().any(|entry| entry.0 == *key && entry.1 != *value);
            for (key, value) in OVERRULED.into_iter().filter(differs) {
                call!(AddSessionConfigEntry(copy.0, c_text(key).as_ptr(), c_text(value).as_ptr()))?;
            }
        }
        Ok(copy)
    }

    /// Gives `graphs` the values that the program has added, which last as long as the result. If those cannot be read, the
    /// nodes that need them get an obstacle.
    pub fn replace_in(&self, graphs: &mut [Graph]) -> Result<Added> {
        let mut elements = HashMap::new();
        let mut list = |graph: &mut Graph| {
            let element = |(name, value): (&String, &Value)| Some((name.clone(), value.constant.as_ref()?.element));
            elements.extend(graph.values.iter().filter_map(element));
        };
        graphs.iter_mut().for_each(|graph| graph.for_each_graph(&mut list));
        self.keep_added(&mut elements)?;
        if elements.is_empty() {
            return Ok(Added::default());
        }
        let added = self.read(&elements);
        let mut replace = |graph: &mut Graph| match &added {
            Ok(added) => {
                for (name, value) in graph.values.iter_mut().filter(|(_, value)| value.constant.is_some()) {
                    value.constant = added.tensors.get(name).cloned().or(value.constant.take());
                }
            }
            Err(failure) => {
                for node in &mut graph.nodes {
                    let Some(name) = node.reads.iter().find(|&name| elements.contains_key(name)) else { continue };
                    node.obstacle = Some(format!("the added initializer {name:?} cannot be read: {}", failure.message));
                }
            }
        };
        graphs.iter_mut().for_each(|graph| graph.for_each_graph(&mut replace));
        Ok(added.unwrap_or_default())
    }

    /// Keeps the names that the program has added. ORT refuses to add one of those again.
    fn keep_added(&self, names: &mut HashMap<String, i32>) -> Result<()> {
        let (mut byte, element) = (0u8, ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
        // SAFETY: the byte outlives its tensor, and that outlives the copy of the options, which no session uses.
        unsafe {
            let memory =
                get!(CreateCpuMemoryInfo(OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault))?;
            let memory = Owned(memory, api().ReleaseMemoryInfo);
            let scalar = get!(CreateTensorWithDataAsOrtValue(memory.0, (&raw mut byte).cast(), 1, null(), 0, element))?;
            let scalar = Owned(scalar, api().ReleaseValue);
            let copy = self.copy()?;
            names.retain(|name, _| call!(AddInitializer(copy.0, c_text(name).as_ptr(), scalar.0)).is_err());
        }
        Ok(())
    }

    /// The values of added `initializers`, which are given with their element types.
    fn read(&self, initializers: &HashMap<String, i32>) -> Result<Added> {
        let (model, names) = (handing_on(initializers), Vec::from_iter(initializers.keys().map(|name| c_text(name))));
        let pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let (options, mut outputs) = (self.for_second_session()?, vec![null_mut(); names.len()]);
        // SAFETY: the environment is the program's own, held once more. There is room for an output of each name, and each
        // tensor is kept with its value.
        unsafe {
            let level = OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING;
            let environment = Owned(get!(CreateEnv(level, c"graphrun".as_ptr()))?, api().ReleaseEnv);
            let session = get!(CreateSessionFromArray(environment.0, model.as_ptr().cast(), model.len(), options.0))?;
            let session = Owned(session, api().ReleaseSession);
            call!(Run(session.0, null(), null(), null(), 0, pointers.as_ptr(), names.len(), outputs.as_mut_ptr()))?;
            let values = Vec::from_iter(outputs.into_iter().map(|output| Owned(output, api().ReleaseValue)));
            let mut tensors = HashMap::new();
            for (name, value) in initializers.keys().zip(&values) {
                tensors.insert(name.clone(), Tensor::of(value.0)?);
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
