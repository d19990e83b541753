// A host with its own Vulkan device, buffer, command buffer and timeline.

#include <vulkan/vulkan.h>

#include "expect.h"

#define VK(call) EXPECT((call) == VK_SUCCESS)

enum { BUFFER_BYTES = 512 };

// It is mapped, for the host to write inputs and read outputs.
static float *make_buffer(VkPhysicalDevice physical, VkDevice device, VkBuffer *buffer, VkDeviceMemory *memory) {
    const VkBufferCreateInfo info = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = BUFFER_BYTES,
        .usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkMemoryRequirements needed;
    VkPhysicalDeviceMemoryProperties offered;
    VK(vkCreateBuffer(device, &info, NULL, buffer));
    vkGetBufferMemoryRequirements(device, *buffer, &needed);
    vkGetPhysicalDeviceMemoryProperties(physical, &offered);

    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needed.size, 0};
    while (!(needed.memoryTypeBits >> allocation.memoryTypeIndex & 1) ||
           !(offered.memoryTypes[allocation.memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)) {
        allocation.memoryTypeIndex++;
    }
    void *mapped;
    VK(vkAllocateMemory(device, &allocation, NULL, memory));
    VK(vkBindBufferMemory(device, *buffer, *memory, 0));
    VK(vkMapMemory(device, *memory, 0, VK_WHOLE_SIZE, 0, &mapped));
    return mapped;
}

static void run_in_own_commands(VkDevice device, uint32_t family, VkQueue queue, GraphrunBoundRun *run) {
    const VkCommandPoolCreateInfo pool_info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family};
    VkCommandBufferAllocateInfo allocation = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandBufferCount = 1};
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkCommandBuffer commands;
    VK(vkCreateCommandPool(device, &pool_info, NULL, &allocation.commandPool));
    VK(vkAllocateCommandBuffers(device, &allocation, &commands));
    VK(vkBeginCommandBuffer(commands, &begin));
    SUCCEEDS(graphrun_bound_record(run, commands));
    VK(vkEndCommandBuffer(commands));
    const VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    VK(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE));
    VK(vkQueueWaitIdle(queue));
    SUCCEEDS(graphrun_bound_finish(run));
    vkDestroyCommandPool(device, allocation.commandPool, NULL);
}

static void run_on_a_timeline(VkDevice device, GraphrunBoundRun *run) {
    const VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, NULL, VK_SEMAPHORE_TYPE_TIMELINE, 1};
    const VkSemaphoreCreateInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0};
    VkSemaphore timeline;
    VK(vkCreateSemaphore(device, &info, NULL, &timeline));
    const GraphrunTimelinePoint before = {(uint64_t)timeline, 1}, after = {(uint64_t)timeline, 2};
    SUCCEEDS(graphrun_bound_submit(run, &before, 1, &after, 1));
    const VkSemaphoreWaitInfo wait = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, NULL, 0, 1, &timeline, &after.value};
    VK(vkWaitSemaphores(device, &wait, UINT64_MAX));
    SUCCEEDS(graphrun_bound_finish(run));
    vkDestroySemaphore(device, timeline, NULL);
}

int main(void) {
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo instance_info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance instance;
    VkPhysicalDevice physical;
    uint32_t one = 1;
    VK(vkCreateInstance(&instance_info, NULL, &instance));
    EXPECT(vkEnumeratePhysicalDevices(instance, &one, &physical) >= VK_SUCCESS);

    GraphrunRequirements *requirements;
    GraphrunNeeds needs;
    SUCCEEDS(graphrun_requirements_query((void (*)(void))vkGetInstanceProcAddr, instance, VK_API_VERSION_1_2, physical, &requirements));
    SUCCEEDS(graphrun_requirements_needs(requirements, &needs));
    EXPECT(strcmp(needs.features[0], "bufferDeviceAddress") == 0);
    const float priority = 1;
    const VkDeviceQueueCreateInfo queues = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, needs.queue_family, 1, &priority};
    const VkDeviceCreateInfo device_info = {
        VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queues,
        .enabledExtensionCount = (uint32_t)needs.extension_count, .ppEnabledExtensionNames = needs.extensions};
    void *raw;
    VkQueue queue;
    GraphrunDevice *device;
    SUCCEEDS(graphrun_requirements_create_device(requirements, &device_info, &raw));
    vkGetDeviceQueue(raw, needs.queue_family, 0, &queue);
    SUCCEEDS(graphrun_device_from_vulkan(requirements, raw, needs.queue_family, queue, NULL, &device));

    VkBuffer buffer;
    VkDeviceMemory memory;
    float *mapped = make_buffer(physical, raw, &buffer, &memory);
    const GraphrunForm form = {GRAPHRUN_F32, 1, {2}};
    GraphrunTensor *x, *y;
    FAILS(graphrun_tensor_from_buffer(device, (uint64_t)buffer, BUFFER_BYTES, 480, &form, &y), INVALID, "512");
    SUCCEEDS(graphrun_tensor_from_buffer(device, (uint64_t)buffer, BUFFER_BYTES, 0, &form, &x));
    SUCCEEDS(graphrun_tensor_from_buffer(device, (uint64_t)buffer, BUFFER_BYTES, 256, &form, &y));

    GraphrunGraph *graph;
    GraphrunSession *session;
    GraphrunBoundRun *run;
    const GraphrunBinding input = {"x", x}, output = {"y", y};
    SUCCEEDS(graphrun_graph_parse("(version: 1, inputs: { \"x\": (dtype: F32, shape: [2]) }, nodes: { \"y\": Neg(x: \"x\") }, outputs: [\"y\"])", &graph));
    SUCCEEDS(graphrun_session_open(device, graph, &session));
    SUCCEEDS(graphrun_session_bind(session, &input, 1, &output, 1, &run));
    mapped[0] = mapped[1] = 3;
    run_in_own_commands(raw, needs.queue_family, queue, run);
    EXPECT(mapped[65] == -3);
    mapped[1] = 4;
    run_on_a_timeline(raw, run);
    float read[2];
    SUCCEEDS(graphrun_tensor_read(y, GRAPHRUN_F32, read, sizeof read));
    EXPECT(read[0] == -3 && read[1] == -4);

    graphrun_requirements_free(requirements);
    graphrun_device_free(device);
    graphrun_session_free(session);
    graphrun_graph_free(graph);
    graphrun_tensor_free(x);
    graphrun_tensor_free(y);
    graphrun_bound_free(run);
    vkDestroyBuffer(raw, buffer, NULL);
    vkFreeMemory(raw, memory, NULL);
    vkDestroyDevice(raw, NULL);
    vkDestroyInstance(instance, NULL);
    return 0;
}
