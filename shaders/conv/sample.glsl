// The one sampling function of deformable convolution. It finds its corners itself, unless deform_points.comp has.
// Expects: FIRST_SAMPLED, GROUP_CHANNELS, HAS_POINTS, OFFSET_GROUP_CHANNELS, POSITION_COUNT, SAMPLE_WIDTH, TAP_COUNT

#if !HAS_POINTS
#include "conv/point.glsl"
#endif

// SAMPLE_WIDTH channels of `group` at `position`, where k = (tap, channel).
void sample_at(uint group, uint position, uint k, out float values[SAMPLE_WIDTH]) {
    uint tap = k / GROUP_CHANNELS, channel = group * GROUP_CHANNELS + k % GROUP_CHANNELS;
    uint point = channel / OFFSET_GROUP_CHANNELS * TAP_COUNT + tap;
#if HAS_POINTS
    Address found = advance(points_address, 32 * (point * POSITION_COUNT + position));
    uvec4 offsets = uvec4_at(found);
    vec4 weights = uintBitsToFloat(uvec4_at(advance(found, 16)));
#else
    uvec4 offsets;
    vec4 weights;
    find_corners(point, FIRST_SAMPLED + position, offsets, weights);
#endif

    // A corner outside the image is zero. It still loads, from the first pixel, so that no branch parts the four loads.
    float corners[4][SAMPLE_WIDTH];
    EACH(corner, 4) x_LOAD(x_address, (offsets[corner] == ~0u ? 0 : offsets[corner]) + channel, corners[corner]);
    EACH(i, SAMPLE_WIDTH) values[i] = 0.0;
    EACH(corner, 4) if (offsets[corner] != ~0u) EACH(i, SAMPLE_WIDTH) values[i] += weights[corner] * corners[corner][i];
}
