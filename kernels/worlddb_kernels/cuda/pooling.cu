// Pools segments of rows. A segment is cut into parts by position alone, so the others never change its result.

#define PART_ROWS 64
#define THREADS 128

// A block weighs one part's children and sums them. The weights are exp((cosine - top) * sharpness), with `top` the
// part's own largest cosine, so they cannot overflow. With `lanes` 0 every weight is 1.
// A part is its first place in `rows`, its count of children, and its segment.
extern "C" __global__ void __launch_bounds__(THREADS) sum_parts(
    const float* __restrict__ vectors, u32 dimensions, const u32* rows, const i64* parts, const float* anchors,
    u32 lanes, float sharpness, float* sums, float* tops, float* totals) {
    __shared__ float cosines[PART_ROWS], weights[PART_ROWS];
    __shared__ u64 starts[PART_ROWS];
    const i64* part = parts + 3 * (u64)blockIdx.x;
    const u32 count = (u32)part[1];
    if (threadIdx.x < count) starts[threadIdx.x] = (u64)rows[part[0] + threadIdx.x] * dimensions;
    if (threadIdx.x < count) cosines[threadIdx.x] = 0.0f;
    __syncthreads();

    const float* anchor = anchors + part[2] * dimensions;
    for (u32 first = 0; lanes && first < count; first += THREADS / lanes) {
        const u32 child = first + threadIdx.x / lanes;
        float cosine = 0.0f;
        for (u32 column = threadIdx.x % lanes; child < count && column < dimensions; column += lanes)
            cosine += vectors[starts[child] + column] * anchor[column];
        cosine = sum_of_lanes(cosine, lanes);
        if (child < count && threadIdx.x % lanes == 0) cosines[child] = cosine;
    }
    __syncthreads();

    float top = LOWEST;
    for (u32 child = 0; child < count; child++) top = fmaxf(top, cosines[child]);
    if (threadIdx.x < count) weights[threadIdx.x] = expf((cosines[threadIdx.x] - top) * sharpness);
    __syncthreads();

    for (u32 column = threadIdx.x; column < dimensions; column += THREADS) {
        float sum = 0.0f;
#pragma unroll 8
        for (u32 child = 0; child < count; child++) sum += weights[child] * vectors[starts[child] + column];
        sums[(u64)blockIdx.x * dimensions + column] = sum;
    }
    if (threadIdx.x == 0) {
        float total = 0.0f;
        for (u32 child = 0; child < count; child++) total += weights[child];
        tops[blockIdx.x] = top, totals[blockIdx.x] = total;
    }
}

// A block joins one segment's parts, which run from bounds[x] up to bounds[x + 1], and adds its anchor.
// With `is_softmax` the weights are made to sum to 1. With `keeps_anchor`, an anchor that is not zero is the result.
extern "C" __global__ void __launch_bounds__(THREADS) join_parts(
    const float* sums, const float* tops, const float* totals, const i64* bounds, u32 dimensions, const float* anchors,
    float sharpness, u32 is_softmax, u32 keeps_anchor, float* pooled) {
    __shared__ float squares[THREADS / 32];
    __shared__ u32 has_anchor;
    const i64 first = bounds[blockIdx.x], end = bounds[blockIdx.x + 1];
    const float* anchor = anchors + (u64)blockIdx.x * dimensions;
    float* own = pooled + (u64)blockIdx.x * dimensions;
    if (threadIdx.x == 0) has_anchor = 0;
    __syncthreads();
    for (u32 column = threadIdx.x; keeps_anchor && column < dimensions; column += THREADS)
        if (anchor[column] != 0.0f) atomicAdd(&has_anchor, 1u);
    __syncthreads();
    if (has_anchor) {
        for (u32 column = threadIdx.x; column < dimensions; column += THREADS) own[column] = anchor[column];
        return;
    }

    float top = LOWEST, square = 0.0f;
    if (threadIdx.x < dimensions)
        for (i64 part = first; part < end; part++) top = fmaxf(top, tops[part]);
    for (u32 column = threadIdx.x; column < dimensions; column += THREADS) {
        // A segment may have a million children, which float32 would sum poorly.
        double sum = 0.0, total = 0.0;
        for (i64 part = first; part < end; part++) {
            const float scale = expf((tops[part] - top) * sharpness);
            sum += scale * sums[part * dimensions + column], total += scale * totals[part];
        }
        const float value = (float)(anchor[column] + (is_softmax && first < end ? sum / total : sum));
        own[column] = value, square += value * value;
    }
    square = sum_of_lanes(square, 32);
    if (threadIdx.x % 32 == 0) squares[threadIdx.x / 32] = square;
    __syncthreads();
    const float length = sqrtf(squares[0] + squares[1] + squares[2] + squares[3]);
    for (u32 column = threadIdx.x; length > 0.0f && column < dimensions; column += THREADS) own[column] /= length;
}
