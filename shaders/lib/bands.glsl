// The row and column of a grid that comes at `index`, going down a band of rows and then across. Workgroups that are in
// flight together then share their operands in the cache.

#ifndef BANDS_GLSL
#define BANDS_GLSL

uvec2 place_in_bands(uint index, uvec2 grid) {
    const uint BAND = 8;
    uint first = index / (BAND * grid.y) * BAND, height = min(BAND, grid.x - first);
    index -= first * grid.y;
    return uvec2(first + index % height, index / height);
}

#endif
