/* Reads through texture objects. PTX leaves the rounding of a filter open, and this is that of sm_90. */

#include "ptx.h"

#include "access.h"
#include "floats.h"

/* As in isa/texture.py. */
enum { HANDLE_TAG = 0x7E, TAG_SHIFT = 56 };
enum { UNSIGNED_TEXELS, SIGNED_TEXELS, FLOAT_TEXELS };
enum { WRAP, CLAMP, MIRROR, BORDER };
typedef struct {
    u64 address, pitch;
    u32 size[3], channels, channel_bytes, number;
    u32 modes[3], border[4], is_linear, is_normalised, is_scaled, is_buffer;
} Texture;

/* The weights of linear filtering have 8 bits after the point, and a normalised coordinate of one texel has 21. */
enum { WEIGHT_BITS = 8, WHOLE = 1 << WEIGHT_BITS, POINT_BITS = 21, OUTSIDE = -1, NO_GATHER = -1 };

/* The texel that stands for a place along an axis. Only normalised coordinates wrap and mirror. */
static i64 addressed(const Texture *texture, int axis, i64 place) {
    const i64 size = texture->size[axis];
    const u32 mode = texture->is_buffer ? BORDER : texture->modes[axis];
    if (place >= 0 && place < size) return place;
    if (mode == BORDER) return OUTSIDE;
    if (mode == CLAMP || !texture->is_normalised) return place < 0 ? 0 : size - 1;
    const i64 twice = (place % (2 * size) + 2 * size) % (2 * size);
    return twice < size ? twice : mode == WRAP ? twice - size : 2 * size - 1 - twice;
}

/* A coordinate in texels. A NaN is 0. */
static double in_texels(const Texture *texture, int axis, u32 coordinate, bool is_point) {
    double place = flushed(as_float(coordinate));
    if (texture->is_normalised && is_point) place = ldexp(floor(ldexp(place, POINT_BITS)), -POINT_BITS);
    if (texture->is_normalised) place *= texture->size[axis];
    return place == place ? fmax(-0x1p50, fmin(place, 0x1p50)) : 0;
}

/* The whole is split along z, then x, then y, and each split is rounded. */
static int weight_of(int corner, const i64 *lower) {
    static const int ORDER[] = {2, 0, 1};
    int weight = WHOLE;
    for (int step = 0; step < 3; step++) {
        const int axis = ORDER[step], ties_down = axis == 1 && !(corner & 1);
        const int upper = (weight * (lower[axis] & (WHOLE - 1)) + WHOLE / 2 - ties_down) >> WEIGHT_BITS;
        weight = corner >> axis & 1 ? upper : weight - upper;
    }
    return weight;
}

/* Filters work on 16 bits, unless the texels have 32. This is what 1 becomes there, and `in_filter` rounds in those units. */
static double unit_of(const Texture *texture) {
    return !texture->is_scaled ? 1 : texture->number == SIGNED_TEXELS ? 0x7FFF : 0xFFFF;
}

static double in_filter(const Texture *texture, double value) {
    if (texture->channel_bytes == 4) return value;
    return texture->is_scaled ? floor(value + 0.5) : widened(narrowed(as_word(value), F16, TIES_AWAY), F16);
}

static u32 channel_of(const Texture *texture, const u8 *cell) {
    const int bits = 8 * texture->channel_bytes, is_signed = texture->number == SIGNED_TEXELS;
    u32 word = 0;
    memcpy(&word, cell, texture->channel_bytes);
    if (texture->number == FLOAT_TEXELS) return bits == 16 ? as_word(widened_half(word, false)) : word;
    if (is_signed) word = (i32)(word << (32 - bits)) >> (32 - bits);
    return texture->is_scaled ? as_word(fmaxf(-1, (i32)word / (float)((1 << (bits - is_signed)) - 1))) : word;
}

static int read_texel(Warp *warp, int lane, const Texture *texture, const i64 *at, u32 *channels) {
    memset(channels, 0, 4 * sizeof *channels);
    if (at[0] == OUTSIDE || at[1] == OUTSIDE || at[2] == OUTSIDE) {
        if (!texture->is_buffer) memcpy(channels, texture->border, texture->channels * sizeof *channels);
        return NEXT;
    }
    const u32 bytes = texture->channels * texture->channel_bytes;
    const u64 address = texture->address + (at[2] * texture->size[1] + at[1]) * texture->pitch + at[0] * bytes;
    u8 *cell;
    const int status = resolve_bytes(warp, lane, GLOBAL, address, bytes, READS, &cell);
    for (u32 channel = 0; !status && channel < texture->channels; channel++)
        channels[channel] = channel_of(texture, cell + channel * texture->channel_bytes);
    return status;
}

/* Blends the texels around a place, or gathers one channel of the four. */
static int filter(Warp *warp, int lane, const Texture *texture, int axes, const u32 *coordinates, i64 layer, int gathered,
                  u32 *result) {
    static const int GATHER_ORDER[] = {3, 2, 0, 1};
    i64 lower[3] = {0};
    double sums[4] = {0};
    for (int axis = 0; axis < axes; axis++)
        lower[axis] = floor((in_texels(texture, axis, coordinates[axis], false) - 0.5) * WHOLE + 0.5);
    for (int corner = 0; corner < 1 << axes; corner++) {
        i64 at[3] = {0, 0, layer};
        for (int axis = 0; axis < axes; axis++)
            at[axis] = addressed(texture, axis, (lower[axis] >> WEIGHT_BITS) + (corner >> axis & 1));
        const double weight = (double)weight_of(corner, lower) / WHOLE;
        u32 channels[4];
        const int status = read_texel(warp, lane, texture, at, channels);
        if (status) return status;
        if (gathered != NO_GATHER) result[GATHER_ORDER[corner]] = channels[gathered];
        for (int channel = 0; weight && channel < 4; channel++)
            sums[channel] += weight * in_filter(texture, as_float(channels[channel]) * unit_of(texture));
    }
    for (int channel = 0; gathered == NO_GATHER && channel < 4; channel++)
        result[channel] = as_word(canonical(in_filter(texture, sums[channel]) / unit_of(texture)));
    return NEXT;
}

static int find_texture(Warp *warp, int lane, u64 handle, Texture *texture) {
    u8 *descriptor;
    if (handle >> TAG_SHIFT == HANDLE_TAG) {
        const int status = resolve_bytes(warp, lane, GLOBAL, handle << 8 >> 8, sizeof *texture, READS, &descriptor);
        if (status) return status;
        memcpy(texture, descriptor, sizeof *texture);
        if (texture->channels) return NEXT;
        return fail(warp, ILLEGAL_ADDRESS, lane, "reads a texture object that has been destroyed");
    }
    return fail(warp, ILLEGAL_ADDRESS, lane, "reads through %#llx, which is no texture object of the emulator", (unsigned long long)handle);
}

/* Four results, the handle, the layer, three coordinates, how many of those count, whether they are integers, and the
   channel to gather. */
OP(read_texture) {
    enum { RESULTS, HANDLE = 4, LAYER, COORDINATES, AXES = COORDINATES + 3, IS_INDEXED, GATHERED };
    const int axes = NUMBER(AXES);
    u32 results[LANES][4] = {0};
    EACH_OF(lanes) {
        Texture texture;
        int status = find_texture(warp, lane, OPERAND(u64, HANDLE)[lane], &texture);
        if (status) return status;
        u32 coordinates[3];
        for (int axis = 0; axis < 3; axis++) coordinates[axis] = OPERAND(u32, COORDINATES + axis)[lane];
        i64 at[3] = {0, 0, LEAST(OPERAND(u32, LAYER)[lane], texture.size[2] - 1)};
        if (NUMBER(GATHERED) != NO_GATHER || (texture.is_linear && !NUMBER(IS_INDEXED))) {
            status = filter(warp, lane, &texture, axes, coordinates, at[2], NUMBER(GATHERED), results[lane]);
        } else {
            for (int axis = 0; axis < axes; axis++) {
                const i64 place = floor(in_texels(&texture, axis, coordinates[axis], true));
                at[axis] = addressed(&texture, axis, NUMBER(IS_INDEXED) ? (i32)coordinates[axis] : place);
            }
            status = read_texel(warp, lane, &texture, at, results[lane]);
        }
        if (status) return status;
    }
    for (int channel = 0; channel < 4; channel++) WRITE(u32, RESULTS + channel, results[lane][channel]);
    return NEXT;
}
