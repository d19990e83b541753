// The one sampling function of deformable convolution, on the points that deform_points.comp prepared.

// SAMPLE_WIDTH channels of `group` at `position`, where k = (tap, channel).
void sample_at(uint group, uint position, uint k, out float values[SAMPLE_WIDTH]) {
    uint tap = k / GROUP_CHANNELS, channel = group * GROUP_CHANNELS + k % GROUP_CHANNELS;
    uint64_t point = points_address + 32 * ((channel / OFFSET_GROUP_CHANNELS * TAP_COUNT + tap) * POSITION_COUNT + position);
    uvec4 offsets = uvec4_at(point);
    vec4 weights = uintBitsToFloat(uvec4_at(point + 16));

    // A corner outside the image is zero. It still loads, from the first pixel, so that no branch parts the four loads.
    float corners[4][SAMPLE_WIDTH];
    EACH(corner, 4) x_LOAD(x_address, (offsets[corner] == ~0u ? 0 : offsets[corner]) + channel, corners[corner]);
    EACH(i, SAMPLE_WIDTH) values[i] = 0.0;
    EACH(corner, 4) if (offsets[corner] != ~0u) EACH(i, SAMPLE_WIDTH) values[i] += weights[corner] * corners[corner][i];
}
