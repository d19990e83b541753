// Winograd's F(4, 3), which makes four results of three taps with six products, at the points 0, ±1/√2, ±√2 and infinity.
// Those round half as badly as the usual ±1 and ±2.

const uint POINTS = 6;
const float NEAR = 0.70710678, FAR = 1.41421356;

float[POINTS] from_pixels(float d0, float d1, float d2, float d3, float d4, float d5) {
    vec2 near = vec2(d4 - 2.0 * d2, d3 - 2.0 * d1), far = vec2(d4 - 0.5 * d2, d3 - 0.5 * d1);
    return float[](d0 + (d4 - 2.5 * d2), near.x + NEAR * near.y, near.x - NEAR * near.y, far.x + FAR * far.y, far.x - FAR * far.y, d1 + (d5 - 2.5 * d3));
}

float[POINTS] from_taps(float g0, float g1, float g2) {
    vec2 near = vec2(g0 + 0.5 * g2, g1) * vec2(-2.0 / 3.0, -2.0 / 3.0 * NEAR), far = vec2(g0 + 2.0 * g2, g1) * vec2(1.0 / 6.0, FAR / 6.0);
    return float[](g0, near.x + near.y, near.x - near.y, far.x + far.y, far.x - far.y, g2);
}

vec4[4] from_sums(vec4 m[POINTS]) {
    vec4 near_sum = m[1] + m[2], near_gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = m[3] - m[4];
    return vec4[](m[0] + near_sum + far_sum, NEAR * near_gap + FAR * far_gap, 0.5 * near_sum + 2.0 * far_sum, m[5] + 0.5 * NEAR * near_gap + 2.0 * FAR * far_gap);
}
