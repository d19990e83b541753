// Loads and stores of every plain dtype, 1, 4 or 8 elements at a time.
//
// An element is given by its tensor's address and its index, which must be a multiple of the count.
// Tensors are smaller than 4 GiB, so offsets are worked out in 32 bits.
// Expects: IS_CPU

// Only this file knows what an address is made of.
struct Address {
    AddressBits bits;
};

#if NATIVE_INT64
Address advance(Address base, uint bytes) { return Address(base.bits + bytes); }
Address retreat(Address base, uint bytes) { return Address(base.bits - bytes); }
Address align_down(Address address, uint alignment) { return Address(address.bits & ~uint64_t(alignment - 1)); }
uint low_bits(Address address) { return uint(address.bits); }
#else
Address advance(Address base, uint bytes) {
    uint carry, low = uaddCarry(base.bits.x, bytes, carry);
    return Address(uvec2(low, base.bits.y + carry));
}
Address retreat(Address base, uint bytes) {
    uint borrow, low = usubBorrow(base.bits.x, bytes, borrow);
    return Address(uvec2(low, base.bits.y - borrow));
}
Address align_down(Address address, uint alignment) { return Address(uvec2(address.bits.x & ~(alignment - 1), address.bits.y)); }
uint low_bits(Address address) { return address.bits.x; }
#endif

// The 32 bits from bit `first` on, which is at most 32, of a low word and a high one.
uint funnel_shift(uvec2 words, uint first) {
#if NATIVE_INT64
    return uint(packUint2x32(words) >> first);
#else
    return first == 32 ? words.y : words.x >> first | words.y << 1 << (31 - first);
#endif
}

#define POINTER(Reference, address) Reference((address).bits)

#define REFERENCE(name, type, alignment) \
    layout(buffer_reference, std430, buffer_reference_align = alignment) restrict readonly buffer name##In { type value; }; \
    layout(buffer_reference, std430, buffer_reference_align = alignment) restrict writeonly buffer name##Out { type value; };
REFERENCE(Half, uint16_t, 2)
REFERENCE(Word, uint, 4)
REFERENCE(Uvec2, uvec2, 8)
REFERENCE(Uvec4, uvec4, 16)

uint half_at(Address address) { return uint(POINTER(HalfIn, address).value); }
uint word_at(Address address) { return POINTER(WordIn, address).value; }
uvec2 uvec2_at(Address address) { return POINTER(Uvec2In, address).value; }
#if IS_CPU && NATIVE_INT64
// Lavapipe loads each component of a vector on its own, so two take half as long as four.
REFERENCE(Longs, u64vec2, 16)
uvec4 uvec4_at(Address address) {
    u64vec2 longs = POINTER(LongsIn, address).value;
    return uvec4(unpackUint2x32(longs.x), unpackUint2x32(longs.y));
}
#else
uvec4 uvec4_at(Address address) { return POINTER(Uvec4In, address).value; }
#endif

#if NATIVE_BYTES
REFERENCE(Byte, uint8_t, 1)
uint byte_at(Address address) { return uint(POINTER(ByteIn, address).value); }
void store_byte(Address address, uint byte) { POINTER(ByteOut, address).value = uint8_t(byte); }
#else
layout(buffer_reference, std430, buffer_reference_align = 4) buffer SharedWord { uint value; };
uint byte_at(Address address) { return word_at(align_down(address, 4)) >> 8 * (low_bits(address) % 4) & 255; }

// Other threads may be storing the other bytes of its word.
void store_byte(Address address, uint byte) {
    uint shift = 8 * (low_bits(address) % 4);
    atomicAnd(POINTER(SharedWord, align_down(address, 4)).value, ~(255u << shift));
    atomicOr(POINTER(SharedWord, align_down(address, 4)).value, (byte & 255) << shift);
}
#endif

// Fails the run, with the error that the plan keeps for this status word.
void report(Address status) { POINTER(WordOut, status).value = 1; }

// Eight elements as they came from memory. `fetch` only loads and `decode` only computes, so a
// kernel can do other work between the two while the loads are under way.
struct Chunk {
    uvec4 a, b, c;
};
const Chunk ZERO_CHUNK = Chunk(uvec4(0), uvec4(0), uvec4(0));

// Conversions. Where the device's own are not exact, they are done on the bits.

#if EXACT_F16
vec2 unpack_f16(uint pair) { return vec2(unpackFloat2x16(pair)); }
uint pack_f16(float low, float high) { return packFloat2x16(f16vec2(low, high)); }
#else
vec2 unpack_f16(uint pair) {
    uvec2 bits = uvec2(pair & 0xffff, pair >> 16), magnitude = bits & 0x7fff;
    uvec2 normal = (magnitude << 13) + mix(uvec2(0x38000000), uvec2(0x70000000), greaterThanEqual(magnitude, uvec2(0x7c00)));
    uvec2 subnormal = floatBitsToUint(vec2(magnitude) * exp2(-24.0));
    return uintBitsToFloat(mix(normal, subnormal, lessThan(magnitude, uvec2(0x400))) | (bits & 0x8000) << 16);
}

uint f16_bits(float value) {
    uint bits = floatBitsToUint(value), magnitude = bits & 0x7fffffff;
    bool is_normal = magnitude >= 0x38800000;
    uint wide = is_normal ? magnitude - 0x38000000 : magnitude & 0x7fffff | 0x800000;
    uint dropped = is_normal ? 13 : min(126 - (magnitude >> 23), 25);
    uint rounded = (wide + (1u << (dropped - 1)) - 1 + (wide >> dropped & 1)) >> dropped;
    return bits >> 16 & 0x8000 | (magnitude > 0x7f800000 ? 0x7e00 : min(rounded, 0x7c00));
}

uint pack_f16(float low, float high) { return f16_bits(low) | f16_bits(high) << 16; }
#endif

vec2 unpack_bf16(uint pair) { return uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000)); }

// Vulkan does not say how a device rounds to bf16, and NVIDIA's truncates. So these leave a float
// whose upper half is the rounded value.
uint bf16_rounded(float value) {
    uint bits = floatBitsToUint(value);
    bool is_nan = KEEPS_INF_AND_NAN != 0 ? isnan(value) : (bits & 0x7fffffff) > 0x7f800000;
    return is_nan ? 0x7fffffff : bits + 0x7fff + (bits >> 16 & 1);
}

// Cheaper, with ties going away from zero: for what a matmul rounds on its way into matrix units.
uint bf16_nudged(float value) {
    precise float nudged = fma(uintBitsToFloat(floatBitsToUint(value) & 0xff800000), 1.0 / 256.0, value);
    return floatBitsToUint(nudged);
}

uint pack_bf16(float low, float high) { return bf16_rounded(low) >> 16 | bf16_rounded(high) & 0xffff0000; }

#if MATRIX_IS_BF16
#if EMULATES_FRAGMENTS
uint upper_halves(uint low, uint high) { return low >> 16 | high & 0xffff0000; }
#else
// Moved as if they were f16, two halves take one instruction where shifts and masks take three.
uint upper_halves(uint low, uint high) { return packFloat2x16(f16vec2(unpackFloat2x16(low).y, unpackFloat2x16(high).y)); }
#endif
uint pack_operands(float low, float high) { return upper_halves(bf16_nudged(low), bf16_nudged(high)); }
float as_operand(float value) { return uintBitsToFloat(bf16_nudged(value) & 0xffff0000); }
#else
uint pack_operands(float low, float high) { return pack_f16(low, high); }
float as_operand(float value) { return value; }
#endif

#define FOUR_BYTE_TYPE(type, scalar, from_bits, to_bits) \
    void load_##type(Address base, uint index, out scalar v[1]) { v[0] = from_bits(word_at(advance(base, 4 * index))); } \
    void load_##type(Address base, uint index, out scalar v[4]) { \
        uvec4 bits = uvec4_at(advance(base, 4 * index)); \
        EACH(i, 4) v[i] = from_bits(bits[i]); \
    } \
    Chunk fetch_##type(Address base, uint index) { \
        return Chunk(uvec4_at(advance(base, 4 * index)), uvec4_at(advance(advance(base, 4 * index), 16)), uvec4(0)); \
    } \
    void decode_##type(Chunk fetched, uint index, out scalar v[8]) { \
        EACH(i, 4) { v[i] = from_bits(fetched.a[i]); v[i + 4] = from_bits(fetched.b[i]); } \
    } \
    void load_##type(Address base, uint index, out scalar v[8]) { decode_##type(fetch_##type(base, index), index, v); } \
    void store_##type(Address base, uint index, scalar v[1]) { POINTER(WordOut, advance(base, 4 * index)).value = to_bits(v[0]); } \
    void store_##type(Address base, uint index, scalar v[4]) { \
        POINTER(Uvec4Out, advance(base, 4 * index)).value = uvec4(to_bits(v[0]), to_bits(v[1]), to_bits(v[2]), to_bits(v[3])); \
    } \
    void store_##type(Address base, uint index, scalar v[8]) { \
        store_##type(base, index, scalar[](v[0], v[1], v[2], v[3])); \
        store_##type(base, index + 4, scalar[](v[4], v[5], v[6], v[7])); \
    }
FOUR_BYTE_TYPE(f32, float, uintBitsToFloat, floatBitsToUint)
FOUR_BYTE_TYPE(i32, int, int, uint)

ivec2 unpack_i16(uint pair) { return ivec2(pair << 16, pair) >> 16; }
uint pack_i16(int low, int high) { return uint(low & 0xffff | high << 16); }

#define TWO_BYTE_TYPE(type, scalar, pair, unpack, pack) \
    void load_##type(Address base, uint index, out scalar v[1]) { v[0] = unpack(half_at(advance(base, 2 * index))).x; } \
    void load_##type(Address base, uint index, out scalar v[4]) { \
        uvec2 bits = uvec2_at(advance(base, 2 * index)); \
        EACH(i, 2) { pair two = unpack(bits[i]); v[2 * i] = two.x; v[2 * i + 1] = two.y; } \
    } \
    Chunk fetch_##type(Address base, uint index) { return Chunk(uvec4_at(advance(base, 2 * index)), uvec4(0), uvec4(0)); } \
    void decode_##type(Chunk fetched, uint index, out scalar v[8]) { \
        EACH(i, 4) { pair two = unpack(fetched.a[i]); v[2 * i] = two.x; v[2 * i + 1] = two.y; } \
    } \
    void load_##type(Address base, uint index, out scalar v[8]) { decode_##type(fetch_##type(base, index), index, v); } \
    void store_##type(Address base, uint index, scalar v[1]) { POINTER(HalfOut, advance(base, 2 * index)).value = uint16_t(pack(v[0], scalar(0))); } \
    void store_##type(Address base, uint index, scalar v[4]) { \
        POINTER(Uvec2Out, advance(base, 2 * index)).value = uvec2(pack(v[0], v[1]), pack(v[2], v[3])); \
    } \
    void store_##type(Address base, uint index, scalar v[8]) { \
        POINTER(Uvec4Out, advance(base, 2 * index)).value = uvec4(pack(v[0], v[1]), pack(v[2], v[3]), pack(v[4], v[5]), pack(v[6], v[7])); \
    }
TWO_BYTE_TYPE(f16, float, vec2, unpack_f16, pack_f16)
TWO_BYTE_TYPE(bf16, float, vec2, unpack_bf16, pack_bf16)
TWO_BYTE_TYPE(i16, int, ivec2, unpack_i16, pack_i16)

int from_u8(uint byte) { return int(byte); }
int from_i8(uint byte) { return int(byte << 24) >> 24; }
int from_bool(uint byte) { return int(min(byte, 1)); }
uint pack_bytes(int a, int b, int c, int d) { return uint(a & 255 | (b & 255) << 8 | (c & 255) << 16 | d << 24); }

#define ONE_BYTE_TYPE(type) \
    void load_##type(Address base, uint index, out int v[1]) { v[0] = from_##type(byte_at(advance(base, index))); } \
    void load_##type(Address base, uint index, out int v[4]) { \
        uint bits = word_at(advance(base, index)); \
        EACH(i, 4) v[i] = from_##type(bits >> 8 * i & 255); \
    } \
    Chunk fetch_##type(Address base, uint index) { return Chunk(uvec4(uvec2_at(advance(base, index)), 0, 0), uvec4(0), uvec4(0)); } \
    void decode_##type(Chunk fetched, uint index, out int v[8]) { EACH(i, 8) v[i] = from_##type(fetched.a[i / 4] >> 8 * (i % 4) & 255); } \
    void load_##type(Address base, uint index, out int v[8]) { decode_##type(fetch_##type(base, index), index, v); } \
    void store_##type(Address base, uint index, int v[1]) { store_byte(advance(base, index), uint(v[0])); } \
    void store_##type(Address base, uint index, int v[4]) { POINTER(WordOut, advance(base, index)).value = pack_bytes(v[0], v[1], v[2], v[3]); } \
    void store_##type(Address base, uint index, int v[8]) { \
        POINTER(Uvec2Out, advance(base, index)).value = uvec2(pack_bytes(v[0], v[1], v[2], v[3]), pack_bytes(v[4], v[5], v[6], v[7])); \
    }
ONE_BYTE_TYPE(u8)
ONE_BYTE_TYPE(i8)
ONE_BYTE_TYPE(bool)

uint bits_of(float value) { return floatBitsToUint(value); }
uint bits_of(int value) { return uint(value); }
void from_bits(uint bits, out float value) { value = uintBitsToFloat(bits); }
void from_bits(uint bits, out int value) { value = int(bits); }

// Eight values that a loader has worked out itself, to a chunk and back.
#define CHUNK_OF(scalar, type) \
    Chunk as_chunk(scalar v[8]) { \
        Chunk chunk = ZERO_CHUNK; \
        EACH(i, 4) { chunk.a[i] = bits_of(v[i]); chunk.b[i] = bits_of(v[i + 4]); } \
        return chunk; \
    } \
    void from_chunk(Chunk chunk, out scalar v[8]) { decode_##type(chunk, 0, v); }
CHUNK_OF(float, f32)
CHUNK_OF(int, i32)
