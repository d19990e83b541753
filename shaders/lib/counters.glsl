// Finding the last of several workgroups, which can then join what the others left in `coherent` memory.

layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer Counters { uint at[]; };

// Counts one of `arrivals`, and leaves the counter at zero after the last. It needs a memory barrier on each side.
bool arrives_last(uint counter, uint arrivals) {
    bool is_last = atomicAdd(POINTER(Counters, counters_address).at[counter], 1) == arrivals - 1;
    if (is_last) POINTER(Counters, counters_address).at[counter] = 0;
    return is_last;
}
