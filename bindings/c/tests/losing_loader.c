/* Stands in for Vulkan's loader, which is at REAL_LOADER, and loses the device at its first submission. */
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan.h>

static PFN_vkGetDeviceProcAddr find_for_device;

static VkResult lose(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence) {
    return VK_ERROR_DEVICE_LOST;
}

static PFN_vkVoidFunction device_function(VkDevice device, const char *name) {
    return strcmp(name, "vkQueueSubmit") == 0 ? (PFN_vkVoidFunction)lose : find_for_device(device, name);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    void *loader = dlopen(REAL_LOADER, RTLD_NOW);
    if (strcmp(name, "vkGetDeviceProcAddr") == 0) {
        find_for_device = (PFN_vkGetDeviceProcAddr)dlsym(loader, name);
        return (PFN_vkVoidFunction)device_function;
    }
    return ((PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr"))(instance, name);
}
