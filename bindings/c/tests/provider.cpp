// The library as ONNX Runtime's provider, from C++. Its arguments are the library and the model that model.py writes.

#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <string>
#include <vector>

static bool runs(Ort::Env &env, const char *model) {
    std::vector<Ort::ConstEpDevice> devices;
    for (const auto &device : env.GetEpDevices()) {
        if (device.EpName() == std::string("GraphrunExecutionProvider")) devices.push_back(device);
    }
    Ort::SessionOptions options;
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
    options.AppendExecutionProvider_V2(env, devices, std::unordered_map<std::string, std::string>{{"float", "f16"}});
    Ort::Session session(env, model, options);

    float x[] = {1, 2, 3};
    const int64_t shape[] = {3};
    const char *inputs[] = {"x"}, *outputs[] = {"y"};
    auto value = Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), x, 3, shape, 1);
    return session.Run({}, inputs, &value, 1, outputs, 1)[0].GetTensorData<float>()[2] == 90;
}

int main(int, char **argv) try {
    Ort::Env env;
    for (int round = 0; round < 3; round++) {
        env.RegisterExecutionProviderLibrary("graphrun", argv[1]);
        if (!runs(env, argv[2])) return 1;
        env.UnregisterExecutionProviderLibrary("graphrun");
    }
    return 0;
} catch (const Ort::Exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
