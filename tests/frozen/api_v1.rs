//! A program that uses the whole public API of the first release, with every type written out. It is never edited:
//! each later release must compile it and give it the same answers.

use std::collections::HashSet;
use std::fmt::{Debug, Display};
use std::ops::ControlFlow;
use std::time::Duration;

use graphrun::ash::{self, vk};
use graphrun::{
    Comparison, DType, Device, DeviceInfo, DeviceOptions, DeviceTensor, Error, ErrorKind, Graph, GraphBuilder, Merge,
    MergePlan, MergeSummary, Op, Plan, Reference, Requirements, Result, Session, Statistics, Step, Target, Tensor,
    TensorFile, Tensors, Timing, Value,
};

fn shared<T: Clone + Debug + Send + Sync>(value: T) -> T {
    value.clone()
}

fn shown(value: &(impl Display + Debug)) -> String {
    value.to_string()
}

fn graph() -> Result<Graph> {
    let mut builder: GraphBuilder = shared(Graph::builder());
    let size: Value = shared(Value::from("n"));
    builder
        .param("gain", 2.0)
        .input("x", DType::F32, vec![size])
        .input_with_default("at", "I32", [1usize], Op::new("Fill").of(0))
        .constant("ones", DType::F32, &[2i64][..], Op::new("Values").of(vec![1.0f32, 1.0]))
        .state("last", DType::F32, [2u32])
        .weights("model", "unused")
        .node("scaled", shared(Op::new("Scale").with("x", "x").with("by", "gain".to_owned())))
        .node("y", Op::new("Add").with("a", "scaled").with("b", "model:shift"))
        .node("total", Op::new("Sum").with("x", "ones").with("keep", true).with("axes", 0u64))
        .node("kept", Op::new("Store").with("into", "last").with("x", "y").with("axis", 0).with("at", "at"))
        .output("y")
        .output("total");
    let mut graph: Graph = shared(Graph::parse(builder.build()?.text())?);
    let shift = Tensors::new().with("shift", Tensor::from_f32(&[1], &[0.5])?);
    graph
        .set("gain", 3)?
        .set_float(DType::F32)?
        .set_weights("model", "elsewhere")?
        .set_weight_tensors("model", shift)?;
    Ok(graph)
}

fn inputs() -> Result<Tensors> {
    Ok(Tensors::from_iter([("x", Tensor::from_f32(&[2], &[1.0, 2.0])?)]))
}

#[test]
fn tensors_and_their_files() -> Result<()> {
    use DType::*;
    let dtypes =
        [F32, F16, BF16, I32, U8, Bool, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS];
    assert_eq!(HashSet::from(dtypes.map(|dtype| shown(&dtype).parse::<DType>().unwrap())), HashSet::from(dtypes));
    const FACTS: (usize, usize, bool, bool) =
        (Q8_0.block_len(), Q8_0.block_bytes(), F16.is_float(), Q8_0.is_quantised());
    assert_eq!(FACTS, (32, 34, true, true));

    let tensor: Tensor = shared(Tensor::new(U8, &[2], vec![1, 2])?);
    let form: (DType, &[usize], &[u8]) = (tensor.dtype(), tensor.shape(), tensor.bytes());
    assert_eq!(form, (U8, &[2][..], &[1, 2][..]));
    let values: (Vec<f64>, Vec<f32>, Vec<i32>) = (tensor.to_f64(), tensor.to_f32(), tensor.to_i32());
    assert_eq!(values, (vec![1.0, 2.0], vec![1.0, 2.0], vec![1, 2]));
    assert_eq!(tensor.convert(I32)?, Tensor::from_i32(&[2], &[1, 2])?);

    let mut tensors: Tensors = shared(Tensors::default());
    let replaced: Option<Tensor> = tensors.insert("t", tensor.clone());
    assert_eq!((replaced, tensors.len(), tensors.is_empty(), tensors.get("t")), (None, 1, false, Some(&tensors["t"])));
    assert_eq!(tensors.iter().collect::<Vec<(&str, &Tensor)>>(), [("t", &tensor)]);
    let folder = tempfile::tempdir().unwrap();
    tensors.save(folder.path().join("t.safetensors"))?;
    let file: TensorFile = TensorFile::open(folder.path().join("t.safetensors"))?;
    assert_eq!((file.names().collect::<Vec<&str>>(), file.stored_dtype("t")), (vec!["t"], Some("U8")));
    assert_eq!([&file.tensor("t")?, &file.only_tensor()?, &file.tensors()?["t"]], [&tensor; 3]);
    Ok(())
}

#[test]
fn errors() {
    use ErrorKind::*;
    let error: Error = shared(Graph::load("no such file.ron").unwrap_err());
    let parts: (ErrorKind, &str, &[Error]) = (error.kind(), error.message(), error.causes());
    assert!(parts.0 == Invalid && shown(&error).contains(parts.1) && parts.2.is_empty());
    assert_eq!(HashSet::from([Invalid, Unsupported, NoDevice, OutOfMemory, DeviceLost, Failed]).len(), 6);
    assert!(Box::<dyn std::error::Error + Send + Sync>::from(error).to_string().contains("no such file.ron"));
}

#[test]
fn plans_and_the_reference() -> Result<()> {
    let (mut graph, inputs) = (graph()?, inputs()?);
    assert_eq!(graph.input_names().chain(graph.output_names()).collect::<Vec<&str>>(), ["x", "at", "y", "total"]);
    assert_eq!(graph.input_dtype("at"), Some(DType::I32));
    assert!(shown(&Value::map([("x", Op::new("Zeros"))])).contains("Zeros"));
    let h200: Target = shared(Target::load("tests/frozen/v1/targets/h200.ron")?);
    let target =
        Target::parse(&h200.to_ron())?.without_fusion().without_subgroup_matrices().without_workgroup_matrices();
    let plan: Plan = shared(graph.plan_for(&target, &inputs)?);
    let sizes: [u64; 3] = [plan.peak_live_bytes(), plan.arena_bytes(), plan.device_bytes()];
    let (steps, load_steps, barriers): (&[Step], &[Step], usize) = (plan.steps(), plan.load_steps(), plan.barriers());
    assert!(sizes.is_sorted() && barriers > 0 && load_steps.len() == 1 && plan.target_name() == target.name());
    let step: (&str, &str, Option<&str>, u64) = (steps[0].node(), steps[0].op(), steps[0].inserted(), steps[0].flops());
    assert_eq!((step, steps[0].bytes()), (("scaled", "Scale", None, 0), 16));
    assert!([shown(&plan), plan.to_json(), plan.to_dot()].iter().all(|text| text.contains("scaled")));
    assert!(shown(&plan).contains(steps[0].kernel()) && graph.set("n", 2)?.plan(&Target::portable()).is_ok());

    let first: Reference = graph.reference(&inputs)?;
    let second = graph.reference_from(&inputs, first.state())?;
    assert_eq!(second.outputs()["y"].to_f32(), [3.5, 6.5]);
    let verdicts: Vec<Comparison> =
        shared(graph.expecting(&inputs, first.outputs().clone())?.compare(second.outputs()));
    let (name, passes, error, tolerance): (&str, bool, f64, f64) =
        (verdicts[0].name(), verdicts[0].passes(), verdicts[0].error(), verdicts[0].tolerance());
    assert!(passes && error <= tolerance && shown(&verdicts[0]).contains(name));
    Ok(())
}

#[test]
fn devices_and_sessions() -> Result<()> {
    let (folder, listed) = (tempfile::tempdir().unwrap(), Device::list()?);
    let info: DeviceInfo = shared(listed[0].clone());
    let options: DeviceOptions = shared(DeviceOptions::new().select("0").validate(false).memory_limit(1 << 30));
    let device: Device = shared(Device::open_with(&options.cache_dir(folder.path()))?);
    assert_eq!((device.name(), device.is_cpu()), (info.name(), info.kind() == "CPU"));
    assert_eq!(device.target().name(), info.target()?.name());

    let (graph, inputs) = (graph()?, inputs()?);
    let mut session: Session = Session::with_target(&device, &graph, &Target::portable())?;
    session.limit_plans(2).split_submissions(Some(1 << 30)).on_progress(|done: u64, total: u64| assert!(done <= total));
    let steps = session.plan(&inputs)?.steps().len();
    assert_eq!(session.run(&inputs)?["y"].to_f32(), [3.5, 6.5]);
    let y: DeviceTensor = shared(session.device_output("y")?);
    assert_eq!((y.dtype(), y.shape(), y.download()?), (DType::F32, &[2][..], session.read_state("last")?));
    session.execute(&Tensors::new(), &[("x", &y)])?;
    assert_eq!(session.output("y")?.to_f32(), [11.0, 20.0]);
    session.write_state("last", &inputs["x"])?;
    session.reset_state()?;
    assert_eq!(session.state_paths()?, ["last".to_owned()]);
    let timing: Timing =
        shared(std::thread::spawn(move || session.bench(&inputs, Duration::from_millis(1))).join().unwrap()?);
    let Timing { gpu_us, wall_us, step_us, runs, command_buffers, .. } = timing;
    assert!(gpu_us.min(wall_us) > 0f64 && step_us.len() == steps && runs >= 1usize && command_buffers == 1usize);

    let statistics: Statistics = shared(device.statistics());
    let Statistics { pipelines, compilations, allocations, allocated_bytes, recordings, submissions, .. } = statistics;
    let counts: [u64; 6] = [pipelines, compilations, allocations, allocated_bytes, recordings, submissions];
    assert!(!counts.contains(&0) && statistics.transfer_time > Duration::ZERO && statistics != Statistics::default());
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn a_device_of_the_hosts() -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: the device is made with all that the requirements list, and outlives its session.
    unsafe {
        let (entry, version) = (ash::Entry::load()?, vk::API_VERSION_1_3);
        let application = vk::ApplicationInfo::default().api_version(version);
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
        let physical = instance.enumerate_physical_devices()?[0];
        let needs: Requirements = Requirements::query(&entry, &instance, version, physical)?;
        assert!(needs.features().contains(&"bufferDeviceAddress"));
        let extensions: Vec<_> = needs.extensions().iter().map(|name| name.as_ptr()).collect();
        let queues =
            [vk::DeviceQueueCreateInfo::default().queue_family_index(needs.queue_family()).queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
        let raw = needs.with_features(info, |info| instance.create_device(physical, info, None))?;
        let queue = raw.get_device_queue(needs.queue_family(), 0);
        let device = Device::from_raw(&needs, &raw, needs.queue_family(), queue, &DeviceOptions::default())?;
        assert_eq!(Session::new(&device, &graph()?)?.run(&inputs()?)?["total"].to_f32(), [2.0]);
        drop(device);
        raw.destroy_device(None);
        instance.destroy_instance(None);
    }
    Ok(())
}

#[test]
fn merging() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(format!("{name}.safetensors"));
    let one = Tensor::from_f32(&[1, 1], &[1.0])?;
    Tensors::from_iter([("fc.weight", one.clone()), ("other", one.clone())]).save(path("base"))?;
    Tensors::from_iter([("fc.lora_A.weight", one.clone()), ("fc.lora_B.weight", one)]).save(path("lora"))?;
    let mut merge: Merge = shared(Merge::new(path("base"), path("merged")));
    let plan: MergePlan = merge.adapter(path("lora"), 0.5).dtype(DType::F16).convert_all(false).plan()?;
    plan.check(&Target::portable())?;
    assert_eq!(plan.graphs().map(|(_, names): (&Graph, Vec<&str>)| names).collect::<Vec<_>>(), [["fc.weight"]]);
    assert_eq!(plan.summary().changed().collect::<Vec<&str>>(), ["fc.weight"]);
    let device = Device::open()?;
    assert!(plan.run_with(&device, &device.target(), |_: u64| ControlFlow::Break(())).is_err());
    let summary: MergeSummary = shared(plan.run(&device)?);
    let (copied, bytes, _, _): (usize, u64, Option<f64>, &[String]) =
        (summary.copied(), summary.bytes(), summary.kept_share(), summary.warnings());
    assert!(copied == 1 && bytes > 0 && !shown(&summary).is_empty());
    assert_eq!(TensorFile::open(path("merged"))?.tensor("fc.weight")?.to_f32(), [1.5]);
    Ok(())
}
