// Scores half-precision rows against queries. A row is `width` pieces of eight halves, and `width` is a multiple of 4.

#define TILE_ROWS 256
#define NO_ROW 0xffffffffu

__device__ __forceinline__ float value_at(const void* rows, u32 is_half, u64 place) {
    if (!is_half) return ((const float*)rows)[place];
    float value, unused;
    widen_pair(((const unsigned short*)rows)[place], value, unused);
    return value;
}

// A warp brings one row to length 1, and pads it with zeros.
extern "C" __global__ void narrow(const void* rows, u32 is_half, u32 count, u32 dimensions, u32 width, u32* halves) {
    const u64 row = ((u64)blockIdx.x * blockDim.x + threadIdx.x) / 32, first = row * dimensions;
    if (row >= count) return;
    float squares = 0.0f;
    for (u32 column = threadIdx.x % 32; column < dimensions; column += 32) {
        const float value = value_at(rows, is_half, first + column);
        squares += value * value;
    }
    squares = sum_of_lanes(squares, 32);
    const float scale = squares > 0.0f ? 1.0f / sqrtf(squares) : 0.0f;
    for (u32 pair = threadIdx.x % 32; pair < 4 * width; pair += 32) {
        const float low = 2 * pair < dimensions ? value_at(rows, is_half, first + 2 * pair) : 0.0f;
        const float high = 2 * pair + 1 < dimensions ? value_at(rows, is_half, first + 2 * pair + 1) : 0.0f;
        halves[row * 4 * width + pair] = narrow_pair(scale * low, scale * high);
    }
}

// A warp finds the best score that each of its 8 * COLUMNS queries may see in one tile of rows. The k best rows lie in
// the k best tiles, so no score but that one is ever stored. A block's four warps take neighbouring tiles.
// `masks` has a bit for each row, in whole tiles, for each query.
template <int COLUMNS>
__device__ __forceinline__ void best_of_tile(
    const uint4* __restrict__ rows, u32 count, u32 width, const uint4* __restrict__ queries, u32 query_count,
    const u64* const* masks, u64* keys) {
    const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const u32 tiles = (count + TILE_ROWS - 1) / TILE_ROWS, groups = (query_count + 8 * COLUMNS - 1) / (8 * COLUMNS);
    // Neighbouring blocks take the same rows, which they then find in the cache.
    const u32 tile = blockIdx.x / groups * 4 + threadIdx.x / 32, first_query = blockIdx.x % groups * 8 * COLUMNS;
    if (tile >= tiles) return;

    float best[COLUMNS][2];
#pragma unroll
    for (int n = 0; n < COLUMNS; n++) best[n][0] = best[n][1] = LOWEST;

    for (u32 first = tile * TILE_ROWS; first < min((tile + 1) * TILE_ROWS, count); first += 64) {
        bool is_wanted = false;
        for (u32 query = first_query + threadIdx.x % 32; query < min(first_query + 8 * COLUMNS, query_count); query += 32)
            is_wanted |= masks[query][first / 64] != 0;
        if (!__any_sync(EVERY_LANE, is_wanted)) continue;

        float sums[4][COLUMNS][4] = {};
        // A dot product ignores the order of its dimensions, so each lane may read 16 adjacent bytes.
        for (u32 piece = t; piece < width; piece += 4) {
            uint4 own[8];
#pragma unroll
            for (int m = 0; m < 8; m++) own[m] = rows[(u64)min(first + 8 * m + g, count - 1) * width + piece];
#pragma unroll
            for (int n = 0; n < COLUMNS; n++) {
                const uint4 query = queries[min(first_query + 8 * n + g, query_count - 1) * width + piece];
#pragma unroll
                for (int m = 0; m < 4; m++) {
                    const uint4 upper = own[2 * m], lower = own[2 * m + 1];
                    multiply_add(sums[m][n], upper.x, lower.x, upper.y, lower.y, query.x, query.y);
                    multiply_add(sums[m][n], upper.z, lower.z, upper.w, lower.w, query.z, query.w);
                }
            }
        }
#pragma unroll
        for (int n = 0; n < COLUMNS; n++) {
#pragma unroll
            for (int side = 0; side < 2; side++) {
                const u64 seen = masks[min(first_query + 8 * n + 2 * t + side, query_count - 1)][first / 64] >> g;
#pragma unroll
                for (int m = 0; m < 8; m++)
                    if (seen >> 8 * m & 1) best[n][side] = fmaxf(best[n][side], sums[m / 2][n][m % 2 * 2 + side]);
            }
        }
    }
#pragma unroll
    for (int n = 0; n < COLUMNS; n++) {
#pragma unroll
        for (int side = 0; side < 2; side++) {
            float score = best[n][side];
            for (int step = 4; step < 32; step *= 2) score = fmaxf(score, __shfl_xor_sync(EVERY_LANE, score, step));
            const u32 query = first_query + 8 * n + 2 * t + side;
            if (g == 0 && query < query_count)
                keys[(u64)query * tiles + tile] = score > LOWEST ? make_key(score, tile) : 0;
        }
    }
}

// For a few queries, where memory is the limit.
extern "C" __global__ void __launch_bounds__(128) best_of_tiles_8(
    const uint4* rows, u32 count, u32 width, const uint4* queries, u32 query_count, const u64* const* masks, u64* keys) {
    best_of_tile<1>(rows, count, width, queries, query_count, masks, keys);
}

// For many, where arithmetic is.
extern "C" __global__ void __launch_bounds__(128) best_of_tiles_64(
    const uint4* rows, u32 count, u32 width, const uint4* queries, u32 query_count, const u64* const* masks, u64* keys) {
    best_of_tile<8>(rows, count, width, queries, query_count, masks, keys);
}

__device__ __forceinline__ float add_pair(float sum, u32 row, u32 query) {
    float a, b, x, y;
    widen_pair(row, a, b);
    widen_pair(query, x, y);
    return sum + a * x + b * y;
}

// Eight neighbouring lanes score one row. The whole warp must call this.
__device__ __forceinline__ u64 key_of_row(const uint4* rows, u32 width, const uint4* query, u32 row) {
    float sum = 0.0f;
    for (u32 piece = threadIdx.x % 8; row != NO_ROW && piece < width; piece += 8) {
        const uint4 a = rows[(u64)row * width + piece], b = query[piece];
        sum = add_pair(add_pair(add_pair(add_pair(sum, a.x, b.x), a.y, b.y), a.z, b.z), a.w, b.w);
    }
    sum = sum_of_lanes(sum, 8);
    return row == NO_ROW ? 0 : make_key(sum, row);
}

// Block (x, y) scores a tile's worth of the rows that query y lists. Its keys go from bounds[y] up to bounds[y + 1].
extern "C" __global__ void score_listed(
    const uint4* rows, u32 width, const uint4* queries, const u32* const* lists, const i64* bounds, u64* keys) {
    const u32 query = blockIdx.y, count = (u32)(bounds[query + 1] - bounds[query]);
    for (u32 first = blockIdx.x * TILE_ROWS; first < min((blockIdx.x + 1) * TILE_ROWS, count); first += blockDim.x / 8) {
        const u32 place = first + threadIdx.x / 8;
        const u64 key = key_of_row(rows, width, queries + query * width, place < count ? lists[query][place] : NO_ROW);
        if (place < count && threadIdx.x % 8 == 0) keys[bounds[query] + place] = key;
    }
}

// Block (x, y) scores the rows that query y may see in its xth best tile.
extern "C" __global__ void score_tiles(
    const uint4* rows, u32 width, const uint4* queries, const u64* const* masks, const u64* best_tiles, u64* keys) {
    const u32 query = blockIdx.y;
    const u64 slot = (u64)query * gridDim.x + blockIdx.x, tile_key = best_tiles[slot];
    for (u32 offset = threadIdx.x / 8; offset < TILE_ROWS; offset += blockDim.x / 8) {
        const u32 row = ~(u32)tile_key * TILE_ROWS + offset;
        const bool is_seen = tile_key && masks[query][row / 64] >> row % 64 & 1;
        const u64 key = key_of_row(rows, width, queries + query * width, is_seen ? row : NO_ROW);
        if (threadIdx.x % 8 == 0) keys[slot * TILE_ROWS + offset] = key;
    }
}
