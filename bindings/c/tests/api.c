// Sessions through the C interface. Its argument is the model that model.py writes.

#include <pthread.h>

#include "expect.h"

static const char *const COUNTER =
    "(version: 1, params: { \"by\": 2 }, inputs: { \"x\": (dtype: Float, shape: [\"n\"]) },"
    " state: { \"count\": (dtype: I32, shape: [1]) }, outputs: [\"y\", \"next\"],"
    " nodes: { \"y\": Scale(x: \"x\", by: \"by\"), \"next\": Add(a: \"count\", b: 1),"
    " \"kept\": Store(into: \"count\", x: \"next\", axis: 0, at: 0) })";

static const float VALUES[] = {1, 2, 3};
static const GraphrunInput X = {.name = "x", .form = {GRAPHRUN_F32, 1, {3}}, .data = VALUES, .bytes = sizeof VALUES};

static GraphrunSession *open_session(const GraphrunDevice *device, const char *text) {
    GraphrunGraph *graph;
    GraphrunSession *session;
    SUCCEEDS(graphrun_graph_parse(text, &graph));
    SUCCEEDS(graphrun_session_open(device, graph, &session));
    graphrun_graph_free(graph);
    return session;
}

static bool last_is(GraphrunSession *session, float expected) {
    float y[3];
    SUCCEEDS(graphrun_session_read_output(session, "y", GRAPHRUN_F32, y, sizeof y));
    return y[2] == expected;
}

static void a_graph_tells_its_ports_and_its_plan(const GraphrunDevice *device) {
    GraphrunGraph *graph;
    GraphrunSession *session;
    const GraphrunPort *ports;
    size_t count;
    char *plan;
    SUCCEEDS(graphrun_graph_parse(COUNTER, &graph));
    SUCCEEDS(graphrun_graph_inputs(graph, &ports, &count));
    EXPECT(count == 1 && strcmp(ports[0].name, "x") == 0 && strcmp(ports[0].open[0], "n") == 0);
    FAILS(graphrun_graph_plan(graph, NULL, &plan), INVALID, "graphrun_graph_set");
    EXPECT(plan == NULL);

    SUCCEEDS(graphrun_graph_set(graph, "n", "3"));
    SUCCEEDS(graphrun_graph_set_float(graph, GRAPHRUN_F16));
    SUCCEEDS(graphrun_graph_outputs(graph, &ports, &count));
    EXPECT(count == 2 && ports[0].has_shape && ports[0].form.dtype == GRAPHRUN_F16 && ports[0].form.shape[0] == 3);

    SUCCEEDS(graphrun_graph_set(graph, "n", "2..4"));
    SUCCEEDS(graphrun_graph_set(graph, "by", "5"));
    SUCCEEDS(graphrun_graph_plan(graph, device, &plan));
    EXPECT(strstr(plan, "serves n 2..4") != NULL);
    graphrun_text_free(plan);
    SUCCEEDS(graphrun_session_open(device, graph, &session));
    SUCCEEDS(graphrun_session_prepare(session, NULL, 0));
    SUCCEEDS(graphrun_session_split(session, 1000));
    SUCCEEDS(graphrun_session_plan(session, &X, 1, &plan));
    EXPECT(strstr(plan, "Scale") != NULL);
    graphrun_text_free(plan);
    SUCCEEDS(graphrun_session_run(session, &X, 1));
    EXPECT(last_is(session, 15));
    graphrun_session_free(session);
    graphrun_graph_free(graph);
}

static void a_run_need_not_be_waited_for_at_once(const GraphrunDevice *device) {
    GraphrunSession *session = open_session(device, COUNTER);
    FAILS(graphrun_session_wait(session), INVALID, "no run");
    SUCCEEDS(graphrun_session_submit(session, &X, 1));
    GraphrunForm form;
    FAILS(graphrun_session_output_form(session, "y", &form), INVALID, "until a run has succeeded");
    for (bool is_done = false; !is_done;) SUCCEEDS(graphrun_session_poll(session, &is_done));
    SUCCEEDS(graphrun_session_wait(session));
    EXPECT(last_is(session, 6));

    GraphrunTensor *y;
    SUCCEEDS(graphrun_session_copy_output(session, "y", &y));
    const GraphrunInput again = {.name = "x", .on_device = y};
    SUCCEEDS(graphrun_session_submit(session, &again, 1));
    graphrun_tensor_free(y);
    SUCCEEDS(graphrun_session_wait(session));
    EXPECT(last_is(session, 12));
    SUCCEEDS(graphrun_session_submit(session, &X, 1));
    graphrun_session_free(session);
}

static void *run_often(void *session) {
    for (int i = 0; i < 50; i++) SUCCEEDS(graphrun_session_run(session, &X, 1));
    return NULL;
}

static void threads_take_turns_and_state_lasts(const GraphrunDevice *device) {
    GraphrunSession *session = open_session(device, COUNTER);
    char *paths;
    GraphrunForm form;
    int32_t count = 7;
    SUCCEEDS(graphrun_state_list(session, &paths));
    EXPECT(strcmp(paths, "count\n") == 0);
    graphrun_text_free(paths);
    SUCCEEDS(graphrun_state_form(session, "count", &form));
    SUCCEEDS(graphrun_state_write(session, "count", &form, &count, sizeof count));

    pthread_t other;
    EXPECT(pthread_create(&other, NULL, run_often, session) == 0);
    run_often(session);
    pthread_join(other, NULL);
    SUCCEEDS(graphrun_state_read(session, "count", GRAPHRUN_I32, &count, sizeof count));
    EXPECT(count == 107);
    SUCCEEDS(graphrun_state_reset(session));
    SUCCEEDS(graphrun_state_read(session, "count", GRAPHRUN_I32, &count, sizeof count));
    EXPECT(count == 0);
    graphrun_session_free(session);
}

static void a_model_is_read_from_memory(const GraphrunDevice *device, const char *path) {
    static char bytes[1 << 16];
    FILE *file = fopen(path, "rb");
    EXPECT(file != NULL);
    size_t count = fread(bytes, 1, sizeof bytes, file);
    fclose(file);

    GraphrunGraph *graph;
    GraphrunSession *session;
    const float weights[] = {10, 20, 30};
    const GraphrunFile data = {"weights", weights, sizeof weights};
    FAILS(graphrun_graph_from_onnx(bytes, count / 2, NULL, 0, &graph), INVALID, "damaged");
    SUCCEEDS(graphrun_graph_from_onnx(bytes, count, &data, 1, &graph));
    memset(bytes, 0, sizeof bytes);
    SUCCEEDS(graphrun_session_open(device, graph, &session));
    SUCCEEDS(graphrun_session_run(session, &X, 1));
    EXPECT(last_is(session, 90));
    graphrun_session_free(session);
    graphrun_graph_free(graph);
}

static void bad_arguments_are_errors(const GraphrunDevice *device) {
    GraphrunSession *session = open_session(device, COUNTER);
    GraphrunGraph *graph;
    GraphrunDevice *other;
    const GraphrunDeviceOptions abacus = {.selector = "abacus"};
    FAILS(graphrun_device_open(&abacus, &other), INVALID, "no device");
    FAILS(graphrun_device_open(NULL, NULL), INVALID, "`device` is null");
    FAILS(graphrun_graph_load(NULL, false, &graph), INVALID, "`path` is null");
    FAILS(graphrun_graph_load("\xff", false, &graph), INVALID, "UTF-8");
    FAILS(graphrun_graph_load("absent.onnx", true, &graph), INVALID, "absent.onnx");
    FAILS(graphrun_graph_set(NULL, "n", "1"), INVALID, "`graph` is null");
    FAILS(graphrun_session_run(NULL, &X, 1), INVALID, "`session` is null");
    FAILS(graphrun_session_run(session, NULL, 1), INVALID, "`inputs` is null");
    FAILS(graphrun_session_run(session, &X, SIZE_MAX), INVALID, "length");

    GraphrunInput x[] = {X, X, X, X, X};
    x[0].bytes = 11;
    x[1].data = NULL;
    x[2].form.rank = 9;
    x[3].form.dtype = 99;
    x[4].form.shape[0] = SIZE_MAX;
    for (size_t i = 0; i < 5; i++) FAILS(graphrun_session_run(session, &x[i], 1), INVALID, "input \"x\"");

    float y[4];
    SUCCEEDS(graphrun_session_run(session, &X, 1));
    FAILS(graphrun_session_read_output(session, "y", GRAPHRUN_F32, y, sizeof y), INVALID, "4 values");
    FAILS(graphrun_session_read_output(session, "y", GRAPHRUN_I32, y, 12), INVALID, "I32");
    FAILS(graphrun_session_read_output(session, "z", GRAPHRUN_F32, y, 12), INVALID, "no output");
    FAILS(graphrun_session_output_form(session, "y", NULL), INVALID, "`form` is null");
    graphrun_session_free(session);
    graphrun_session_free(NULL);
}

int main(int argc, char **argv) {
    GraphrunDevice *device;
    char *listed;
    EXPECT(argc == 2);
    SUCCEEDS(graphrun_device_list(&listed));
    EXPECT(strncmp(listed, "0: ", 3) == 0);
    graphrun_text_free(listed);
    SUCCEEDS(graphrun_device_open(NULL, &device));
    a_graph_tells_its_ports_and_its_plan(device);
    a_run_need_not_be_waited_for_at_once(device);
    threads_take_turns_and_state_lasts(device);
    a_model_is_read_from_memory(device, argv[1]);
    bad_arguments_are_errors(device);
    graphrun_device_free(device);
    return 0;
}
