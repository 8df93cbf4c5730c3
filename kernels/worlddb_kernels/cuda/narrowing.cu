// Converts rows to half precision. Such a row is `width` pieces of eight halves, and `width` is a multiple of 4.

__device__ __forceinline__ float value_at(const void* rows, u32 is_half, u64 place) {
    if (!is_half) return ((const float*)rows)[place];
    float value, unused;
    widen_pair(((const unsigned short*)rows)[place], value, unused);
    return value;
}

// A warp divides one row by `length`, or if that is 0 by its own, and pads it with zeros.
// The rows lie end to end, unless there are `addresses`.
extern "C" __global__ void narrow(
    const void* rows, u32 is_half, const void* const* addresses, u32 count, u32 dimensions, float length, u32 width, u32* halves) {
    const u64 row = ((u64)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (row >= count) return;
    const u64 first = addresses ? 0 : row * dimensions;
    if (addresses) rows = addresses[row];
    float squares = 0.0f;
    for (u32 column = threadIdx.x % 32; column < dimensions; column += 32) {
        const float value = value_at(rows, is_half, first + column);
        squares += value * value;
    }
    squares = sum_of_lanes(squares, 32);
    const float scale = length > 0.0f ? 1.0f / length : squares > 0.0f ? 1.0f / sqrtf(squares) : 0.0f;
    for (u32 pair = threadIdx.x % 32; pair < 4 * width; pair += 32) {
        const float low = 2 * pair < dimensions ? value_at(rows, is_half, first + 2 * pair) : 0.0f;
        const float high = 2 * pair + 1 < dimensions ? value_at(rows, is_half, first + 2 * pair + 1) : 0.0f;
        halves[row * 4 * width + pair] = narrow_pair(scale * low, scale * high);
    }
}
