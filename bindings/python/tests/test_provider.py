"""graphrun as a provider of ONNX Runtime. scripts/test-python runs these on its oldest versions too."""

import contextlib
import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import graphrun.ort
from support import bytes_leaked_by, heap_bytes, resident_bytes

random = np.random.default_rng(0)
pytestmark = pytest.mark.usefixtures("provider")


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def model_of(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model.SerializeToString()


def open_session(model, fallback=False, verbose=False, settings=None, **options):
    settings = settings or onnxruntime.SessionOptions()
    settings.log_severity_level = 1 if verbose else 4
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not fallback)))
    return onnxruntime.InferenceSession(model, graphrun.ort.add_to(settings, **options), enable_fallback=False)


def assert_matches_cpu(model, session, inputs):
    expected = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)
    for found, wanted in zip(session.run(None, inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, strict=True)


def claims(capfd):
    """From the log: the nodes claimed and the groups, of the last graph, and the reason for each op that is left."""
    log = capfd.readouterr().err
    claimed, groups = re.findall(r"claims (\d+) of \d+ nodes; groups: (\d+)", log)[-1]
    return int(claimed), int(groups), dict(re.findall(r"leaves \S+ \((\w+)\) to ONNX Runtime: (.*)", log))


LAYER = model_of("g (float[n, 256] x) => (float[n, 256] y) { h = MatMul(x, w) y = Tanh(h) }", w=normal(256, 256) / 16)
# graphrun has no Det.
WITH_DET = """g (float[n, 4, 4] x) => (float[n, 4, 4] y) {
    a = Tanh(x) d = Det(a) e = Unsqueeze(d, axes) f = Mul(a, e) y = Sigmoid(f) }"""


def test_a_model_runs_at_any_size_with_no_fallback():
    session = open_session(LAYER)
    assert session.get_providers()[0] == graphrun.ort.NAME
    for rows in [1, 7, 300, 0, 7]:
        assert_matches_cpu(LAYER, session, {"x": normal(rows, 256)})


def test_the_name_alone_chooses_it_where_onnx_runtime_knows_plugins_by_name():
    is_oldest = onnxruntime.__version__.startswith("1.24.")
    with pytest.warns(UserWarning) if is_oldest else contextlib.nullcontext():
        session = onnxruntime.InferenceSession(LAYER, providers=[graphrun.ort.NAME, "CPUExecutionProvider"])
    assert (graphrun.ort.NAME in session.get_providers()) != is_oldest
    assert_matches_cpu(LAYER, session, {"x": normal(3, 256)})


def test_an_op_that_it_lacks_cuts_a_model_into_two_groups(capfd):
    model = model_of(WITH_DET, axes=[1, 2])
    session = open_session(model, fallback=True, verbose=True, small_groups=True)
    claimed, groups, reasons = claims(capfd)
    assert (claimed, groups, list(reasons)) == (4, 2, ["Det"])
    assert "not supported" in reasons["Det"]
    for count in [2, 2, 2, 5000, 5000, 5000]:
        assert_matches_cpu(model, session, {"x": normal(count, 4, 4)})
    with pytest.raises(Exception, match="fallback|provider"):
        open_session(model)


def test_a_small_group_stays_on_the_cpu_and_a_large_one_does_not(capfd):
    open_session(model_of(WITH_DET, axes=[1, 2]), fallback=True, verbose=True)
    claimed, _, reasons = claims(capfd)
    assert claimed == 0 and "so small" in reasons["Tanh"]
    large = model_of("g (float[64, 1024] x) => (float[64, 1024] y) { y = MatMul(x, w) }", w=normal(1024, 1024))
    open_session(large, fallback=True, verbose=True)
    assert claims(capfd) == (1, 1, {})


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("d = Cast<to = 11>(x) e = Exp(d) y = Cast<to = 1>(e)", "Exp"),
        ("d = Cast<to = 11>(x) e = CumSum(d, axis) y = Cast<to = 1>(e)", "CumSum"),
        ("d = Cast<to = 11>(x) u = Unique(d) y = Cast<to = 1>(u)", "Unique"),
        ("y = Dropout(x, , flag)", "Dropout"),
        ("u = Cast<to = 12>(x) v = Add(u, u) y = Cast<to = 1>(v)", "Add"),
        ("n = RandomUniformLike<seed = 3.0>(x) y = Add(x, n)", "RandomUniformLike"),
        # These lie in a later stage, and in a branch that stand-ins would not take.
        ("i = NonZero(x) f = Cast<to = 11>(i) e = Sqrt(f) y = Cast<to = 1>(e)", "Sqrt"),
        (
            """y = If(flag) <then_branch = a () => (float[] p) { p = Neg(x) },
                             else_branch = b () => (float[] q) { m = Reshape(x, square) q = Det(m) }>""",
            "If",
        ),
    ],
)
def test_it_claims_nothing_that_would_fail_or_differ(nodes, left, capfd):
    model = model_of(f"g (float[n] x, int64 axis, bool flag) => (float[] y) {{ {nodes} }}", square=[2, 2])
    session = open_session(model, fallback=True, verbose=True, small_groups=True)
    assert left in claims(capfd)[2]
    assert_matches_cpu(model, session, {"x": np.float32([1, 0, 2, 3]), "axis": np.array(0), "flag": np.array(False)})


def test_control_flow_is_claimed_whole(capfd):
    model = model_of(
        """g (float[n, 8] x, int64 rounds, bool flag) => (float[n, 8] y) {
            z = Loop(rounds, yes, x) <body = b (int64 i, bool go, float[n, 8] v) => (bool on, float[n, 8] u) {
                on = Identity(go) h = MatMul(v, w) u = Tanh(h) }>
            y = If(flag) <then_branch = t () => (float[n, 8] p) { p = MatMul(z, w) },
                          else_branch = e () => (float[n, 8] q) { q = Add(z, x) }> }""",
        w=normal(8, 8),
        yes=True,
    )
    session = open_session(model, verbose=True)
    assert claims(capfd) == (2, 1, {})
    for rounds, flag in [(3, True), (0, False), (5, False)]:
        assert_matches_cpu(model, session, {"x": normal(2, 8), "rounds": np.array(rounds), "flag": np.array(flag)})


def test_the_body_of_a_loop_that_it_cannot_claim_still_has_groups():
    model = model_of(
        """g (float[4, 4] x) => (float[4, 4] y) {
            y = Loop(rounds, yes, x) <body = b (int64 i, bool go, float[4, 4] v) => (bool on, float[4, 4] u) {
                on = Identity(go) h = MatMul(v, w) d = Det(h) s = Add(h, d) u = Tanh(s) }> }""",
        w=normal(4, 4) / 2,
        rounds=3,
        yes=True,
    )
    assert_matches_cpu(model, open_session(model, fallback=True, small_groups=True), {"x": normal(4, 4)})


def test_branches_get_what_they_read_from_outside_and_groups_of_several_graphs_run_together():
    for last in ["Neg", "Det"]:
        model = model_of(
            f"""g (float[4, 4] x, float[4, 4] z, bool flag) => (float[] y, float[4, 4] v) {{
                v = Tanh(z)
                y = If(flag) <then_branch = t () => (float[] p) {{ h = MatMul(x, w) p = {last}(h) }},
                              else_branch = e () => (float[] q) {{ s = Add(x, v) q = {last}(s) }}> }}""",
            w=normal(4, 4),
        )
        session = open_session(model, fallback=True, small_groups=True)
        for flag in [True, False]:
            assert_matches_cpu(model, session, {"x": normal(4, 4), "z": normal(4, 4), "flag": np.array(flag)})


def test_nested_branches_that_read_the_models_inputs_need_no_fallback():
    model = model_of(
        """g (float[4, 4] x, float[4, 4] z, int64 choice) => (float[4, 4] y) {
            is_first = Equal(choice, one)
            v = If(is_first) <then_branch = t () => (float[4, 4] p) { p = MatMul(x, w) },
                else_branch = e () => (float[4, 4] q) {
                    s = Add(x, z) is_second = Greater(choice, one)
                    r = If(is_second) <then_branch = tt () => (float[4, 4] a) { a = Mul(s, z) },
                                       else_branch = ee () => (float[4, 4] b) { b = MatMul(s, w) }>
                    q = Tanh(r) }>
            y = Neg(v) }""",
        w=normal(4, 4),
        one=1,
    )
    if onnxruntime.__version__ == "1.24.1":
        with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
            open_session(model)
        return
    session = open_session(model)
    for choice in [0, 1, 2, 1]:
        assert_matches_cpu(model, session, {"x": normal(4, 4), "z": normal(4, 4), "choice": np.array(choice)})


@pytest.mark.parametrize("fallback", [False, True])
def test_an_initializer_that_the_program_adds_takes_the_place_of_the_models(fallback, tmp_path, capfd):
    text = """g (float[n, 256] x, bool flag) => (float[n, 256] y) {
        h = MatMul(x, w) s = Add(h, kept)
        y = If(flag) <then_branch = t () => (float[n, 256] p) { p = Mul(s, gain) },
                      else_branch = e () => (float[n, 256] q) { q = Neg(s) }> }"""
    kept, added = normal(256), {"w": normal(256, 256) / 16, "gain": normal(256)}
    settings = onnxruntime.SessionOptions()
    settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in added.items()}
    for name, value in values.items():
        settings.add_initializer(name, value)
    model = model_of(text, w=normal(256, 256), gain=normal(256), kept=kept)
    session = open_session(model, fallback, settings=settings, small_groups=True)
    assert_matches_cpu(model_of(text, kept=kept, **added), session, {"x": normal(3, 256), "flag": np.array(True)})
    assert (len(list(tmp_path.iterdir())), capfd.readouterr().err) == (1, "")


def test_a_node_whose_added_initializer_cannot_be_read_stays_on_the_cpu(tmp_path, capfd):
    text = "g (float[n, 256] x) => (float[n, 256] y) { h = Gemm(x, w) y = MatMul(h, v) }"
    stored, added = ({"w": normal(256, 256) / 16, "v": normal(256, 256) / 16} for _ in range(2))
    onnx.save(onnx.load_from_string(model_of(text, **stored)), tmp_path / "m.onnx", save_as_external_data=True)
    settings = onnxruntime.SessionOptions()
    w, v = (onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in added.values())
    settings.add_initializer("w", w)
    settings.add_external_initializers(["v"], [v])
    session = open_session(tmp_path / "m.onnx", True, verbose=True, settings=settings, small_groups=True)
    claimed, _, left = claims(capfd)
    assert claimed == 1 and 'added initializer "w"' in left["Gemm"]
    assert_matches_cpu(model_of(text, **added), session, {"x": normal(3, 256)})


def test_a_model_in_onnx_runtimes_own_format_shares_its_values_with_the_cpu(tmp_path):
    model, settings = model_of(WITH_DET, axes=[1, 2]), onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "model.ort")
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    session = open_session(tmp_path / "model.ort", fallback=True, small_groups=True)
    for _ in range(4):
        assert_matches_cpu(model, session, {"x": normal(20000, 4, 4)})


def test_an_input_that_is_also_a_bound_output_outlasts_the_programs_array():
    model = model_of("g (float[n] x) => (float[n] y, float[n] x) { y = Neg(x) }")
    session, x = open_session(model), normal(50000)
    for _ in range(3):
        assert_matches_cpu(model, session, {"x": x})
        x += 1
    binding, expected = session.io_binding(), x.copy()
    binding.bind_cpu_input("x", x)
    binding.bind_output("x", *graphrun.ort.MEMORY)
    session.run_with_iobinding(binding)
    x[:] = 0
    np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), expected)


def test_an_input_with_an_initializer_can_be_given_or_not():
    model = model_of("g (float[n] x, float[20000] w) => (float[n] y) { y = Add(x, w) }", w=normal(20000))
    session = open_session(model)
    for inputs in [{}, {}, {"w": normal(20000)}, {}]:
        assert_matches_cpu(model, session, {"x": normal(20000), **inputs})


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_are_held_once(tmp_path, is_external):
    weight, path = normal(8192, 4096), tmp_path / "model.onnx"
    model = onnx.load_from_string(model_of("g (float[1, 8192] x) => (float[1, 4096] y) { y = MatMul(x, w) }", w=weight))
    onnx.save(model, path, save_as_external_data=is_external)
    del model
    _keeps_the_device_open, before = open_session(LAYER), resident_bytes()
    session = open_session(path)
    assert resident_bytes() - before < 1.5 * weight.nbytes
    x = normal(1, 8192)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ weight, atol=1e-2)


def test_options_choose_the_precision():
    model = model_of(
        "g (float[8, 8] x) => (float[8, 8] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=np.eye(8, dtype="f")
    )
    x = np.full((8, 8), 1 + 2**-15, np.float32)
    for options, expected in [({}, x), ({"float": "f16"}, 1), ({"float": "f16", "keep_f32": "h, y"}, x)]:
        assert (open_session(model, **options).run(None, {"x": x})[0] == expected).all()


def test_ranges_are_prepared_and_kept_to():
    session = open_session(LAYER, ranges="n=1..16", split="1e5", device="llvmpipe" if is_cpu() else "0")
    assert_matches_cpu(LAYER, session, {"x": normal(16, 256)})
    with pytest.raises(Exception, match="INVALID_ARGUMENT(.|\n)*17"):
        session.run(None, {"x": normal(17, 256)})


def test_a_dimension_whose_name_says_nothing_takes_a_range_by_its_axis():
    model = onnx.load_from_string(LAYER)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "?"
    session = open_session(model.SerializeToString(), ranges="x.0=1..16")
    with pytest.raises(Exception, match="INVALID_ARGUMENT(.|\n)*17"):
        session.run(None, {"x": normal(17, 256)})


def is_cpu():
    return graphrun.ort.devices()[0].ep_metadata["kind"] == "CPU"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("flaot", "f16", "the options are"),
        ("float", "i8", "f32, f16 or bf16"),
        ("ranges", "m=1..4", "no dimension"),
        ("ranges", "n=4..1", "cannot set"),
        ("split", "much", "count of operations"),
        ("device", "abacus", "no device"),
    ],
)
def test_a_bad_option_is_named(name, value, words):
    with pytest.raises(Exception, match=words):
        open_session(LAYER, **{name: value})


def test_a_failed_run_is_a_status_and_the_next_one_works():
    model = model_of("g (int64[2] i) => (float[2] y) { y = Gather(w, i) }", w=normal(4))
    session = open_session(model)
    with pytest.raises(Exception, match="graphrun: .*range"):
        session.run(None, {"i": np.array([1, 9])})
    assert_matches_cpu(model, session, {"i": np.array([1, 3])})
    # Nothing reads an output that stays on the device.
    binding = session.io_binding()
    binding.bind_cpu_input("i", np.array([1, 9]))
    binding.bind_output("y", *graphrun.ort.MEMORY)
    with pytest.raises(Exception, match="graphrun: .*range"):
        session.run_with_iobinding(binding)
    assert_matches_cpu(model, session, {"i": np.array([0, 2])})


def test_a_failure_reaches_only_the_thread_whose_run_it_is():
    weights = normal(4)
    session = open_session(model_of("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=weights))

    def run(index):
        try:
            return session.run(None, {"i": np.array([index])})[0].item()
        except Exception as error:
            return "range" in str(error)

    indices = [0, 1, 9, 2, 3, 7] * 50
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, indices)) == [weights[index] if index < 4 else True for index in indices]


def test_a_bound_cache_stays_on_the_device_and_earlier_values_stay_as_they_were():
    model = model_of(
        """g (float[t, 512] past, float[1, 512] x) => (float[u, 512] present, float[512] y) {
            present = Concat<axis = 0>(past, x) y = ReduceSum<keepdims = 0>(present, axes) }""",
        axes=[0],
    )
    session, rows = open_session(model), normal(48, 512)
    caches = [onnxruntime.OrtValue.ortvalue_from_numpy(rows[:40], *graphrun.ort.MEMORY)]
    for token in range(40, 48):
        binding = session.io_binding()
        binding.bind_ortvalue_input("past", caches[-1])
        binding.bind_cpu_input("x", rows[token : token + 1])
        binding.bind_output("present", *graphrun.ort.MEMORY)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        present, y = binding.get_outputs()
        np.testing.assert_allclose(y.numpy(), rows[: token + 1].sum(axis=0), atol=1e-4)
        caches.append(present)
    del session, binding
    for cache in caches:
        assert cache.device_name() != "cpu"
        np.testing.assert_array_equal(cache.numpy(), rows[: cache.shape()[0]])


def test_bound_tensors_can_be_rewritten_and_used_again():
    session, first, second = open_session(LAYER), normal(100, 256), normal(100, 256)
    x = onnxruntime.OrtValue.ortvalue_from_numpy(first, *graphrun.ort.MEMORY)
    y = onnxruntime.OrtValue.ortvalue_from_shape_and_type([100, 256], np.float32, *graphrun.ort.MEMORY)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    for array in [first, second]:
        x.update_inplace(array)
        for _ in range(3):
            session.run_with_iobinding(binding)
            np.testing.assert_array_equal(y.numpy(), session.run(None, {"x": array})[0])


def test_threads_share_a_session():
    model = model_of(WITH_DET, axes=[1, 2])
    session = open_session(model, fallback=True, small_groups=True)

    def serve(index):
        for count in range(1, 30):
            assert_matches_cpu(model, session, {"x": np.random.default_rng(index).random((count % 3 + 1, 4, 4), "f")})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))


def test_ten_thousand_runs_leave_memory_flat():
    session, inputs = open_session(model_of("g (float[256] x) => (float[256] y) { y = Neg(x) }")), {"x": normal(256)}
    assert bytes_leaked_by(lambda: session.run(None, inputs), calls=10_000) < 32


def test_closing_sessions_and_unregistering_leak_nothing():
    weight = normal(1024, 1024)
    model = model_of("g (float[1, 1024] x) => (float[1, 1024] y) { y = MatMul(x, w) }", w=weight)

    def cycle():
        open_session(model).run(None, {"x": normal(1, 1024)})
        gc.collect()
        graphrun.ort.unregister()
        assert graphrun.ort.devices() == []

    assert bytes_leaked_by(cycle, calls=20, measure=heap_bytes) < weight.nbytes / 16


def test_a_cpu_driver_is_offered_only_if_that_is_allowed(monkeypatch):
    has_gpu = not is_cpu()
    gc.collect()
    graphrun.ort.unregister()
    monkeypatch.delenv("GRAPHRUN_ALLOW_CPU_DRIVER")
    if has_gpu:
        graphrun.ort.register()
        assert all(device.ep_metadata["kind"] != "CPU" for device in graphrun.ort.devices())
    else:
        with pytest.raises(graphrun.NoDeviceError, match="GRAPHRUN_ALLOW_CPU_DRIVER"):
            graphrun.ort.register()
