// Deformable convolution for few channels: a thread makes four output channels of one position,
// from four input channels at a time.
// Expects: CHUNKS, FIRST_POSITION, GROUP_CHANNELS, OUT_WIDTH, POSITIONS, SAMPLE_WIDTH, TAP_COUNT

#include "conv/sample.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uint position = take(item, POSITIONS), first = take(item, CHUNKS) * OUT_WIDTH, group = item;

    float result[OUT_WIDTH];
    EACH(i, OUT_WIDTH) result[i] = 0.0;
    for (uint k = 0; k < TAP_COUNT * GROUP_CHANNELS; k += SAMPLE_WIDTH) {
        float samples[SAMPLE_WIDTH], weights[SAMPLE_WIDTH];
        sample_at(group, position, k, samples);
        EACH(i, OUT_WIDTH) {
            // The packed weights have rows of zeros past the last channel.
            load_weights(uvec3(group, first + i, k), weights);
            EACH(j, SAMPLE_WIDTH) result[i] += samples[j] * weights[j];
        }
    }
    finish(uvec3(group, FIRST_POSITION + position, first), result);
}
