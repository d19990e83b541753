// Runs a model on made-up inputs, with 1 for each open dimension, and describes its outputs. It is C99, and also C++.
//
//     cc run.c $(pkg-config --cflags --libs graphrun) -o run && ./run model.onnx

#include <graphrun.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <windows.h>

// The library takes UTF-8, and Windows gives `main` its arguments in another encoding.
static const char *first_argument(char **argv) {
    static char path[4 * MAX_PATH];
    int count;
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
    bool converts = wide != NULL && WideCharToMultiByte(CP_UTF8, 0, wide[1], -1, path, sizeof path, NULL, NULL) > 0;
    LocalFree(wide);
    return converts ? path : argv[1];
}
#else
static const char *first_argument(char **argv) { return argv[1]; }
#endif

static void check(GraphrunStatus status) {
    if (status != GRAPHRUN_STATUS_OK) {
        fprintf(stderr, "error: %s\n", graphrun_last_error());
        exit((int)status);
    }
}

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count > 0 ? count : 1, size);
    if (memory == NULL) {
        fprintf(stderr, "error: out of memory\n");
        exit(GRAPHRUN_STATUS_OUT_OF_MEMORY);
    }
    return memory;
}

static size_t length(const GraphrunForm *form) {
    size_t count = 1;
    for (size_t axis = 0; axis < form->rank; axis++) count *= form->shape[axis];
    return count;
}

// The library converts between floats, and between integers, so one type of each serves for all.
static bool is_integer(GraphrunDType dtype) {
    return dtype != GRAPHRUN_F32 && dtype != GRAPHRUN_F16 && dtype != GRAPHRUN_BF16 && dtype != GRAPHRUN_F64 &&
           dtype != GRAPHRUN_OTHER;
}

// Integers are 0, which is in range as an index, and floats are 0.5.
static void make_up(const GraphrunPort *port, GraphrunInput *input) {
    input->name = port->name;
    input->form = port->form;
    for (size_t axis = 0; axis < port->form.rank; axis++) {
        if (port->open[axis] != NULL) input->form.shape[axis] = 1;
    }
    if (!is_integer(port->form.dtype)) input->form.dtype = GRAPHRUN_F32;
    check(graphrun_form_bytes(&input->form, &input->bytes));
    void *data = zeros(input->bytes, 1);
    if (input->form.dtype == GRAPHRUN_F32) {
        for (size_t i = 0; i < length(&input->form); i++) ((float *)data)[i] = 0.5f;
    }
    input->data = data;
}

static void describe(GraphrunSession *session, const char *name) {
    GraphrunForm form;
    check(graphrun_session_output_form(session, name, &form));
    printf("%s [", name);
    for (size_t axis = 0; axis < form.rank; axis++) printf(axis > 0 ? ", %lu" : "%lu", (unsigned long)form.shape[axis]);

    size_t count = length(&form);
    void *values = zeros(count, 8);
    check(graphrun_session_read_output(session, name, is_integer(form.dtype) ? GRAPHRUN_I64 : GRAPHRUN_F64, values, 8 * count));
    printf("]:");
    for (size_t i = 0; i < count && i < 4; i++) {
        printf(" %.4g", is_integer(form.dtype) ? (double)((int64_t *)values)[i] : ((double *)values)[i]);
    }
    printf(count > 4 ? " ...\n" : "\n");
    free(values);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: run MODEL\n");
        return GRAPHRUN_STATUS_INVALID;
    }
    if (graphrun_abi_version() != GRAPHRUN_ABI_VERSION) {
        fprintf(stderr, "error: this program was not built for graphrun %s\n", graphrun_version());
        return GRAPHRUN_STATUS_UNSUPPORTED;
    }
    GraphrunGraph *graph;
    GraphrunDevice *device;
    GraphrunSession *session;
    check(graphrun_graph_load(first_argument(argv), false, &graph));
    check(graphrun_device_open(NULL, &device));
    check(graphrun_session_open(device, graph, &session));

    const char *name;
    bool is_cpu;
    check(graphrun_device_describe(device, &name, &is_cpu));
    fprintf(stderr, is_cpu ? "no GPU was found, so this runs on the CPU, through %s\n" : "running on %s\n", name);

    const GraphrunPort *ports;
    size_t count;
    check(graphrun_graph_inputs(graph, &ports, &count));
    GraphrunInput *inputs = (GraphrunInput *)zeros(count, sizeof *inputs);
    for (size_t i = 0; i < count; i++) make_up(&ports[i], &inputs[i]);
    check(graphrun_session_run(session, inputs, count));
    for (size_t i = 0; i < count; i++) free((void *)inputs[i].data);
    free(inputs);

    check(graphrun_graph_outputs(graph, &ports, &count));
    for (size_t i = 0; i < count; i++) describe(session, ports[i].name);

    graphrun_session_free(session);
    graphrun_device_free(device);
    graphrun_graph_free(graph);
    return 0;
}
