// Multiplies many rows by many queries on the tensor cores, and stores only the best of the scores.

#define THREADS 256
// A block multiplies a band of rows by a group of queries. A warp takes one tile of the band, and half of the group.
#define BAND_ROWS 256
#define GROUP 128
// A stage of shared memory has 32 dimensions of a band and of a group. While one is multiplied, the others arrive.
#define STAGES 4
#define STAGE_PIECES (4 * (BAND_ROWS + GROUP))

// Lane 4 * g + t has in [m / 2][n][m % 2 * 2 + side] the score of its tile's row 8 * m + g, for query 8 * n + 2 * t + side.
typedef float Sums[4][8][4];

// The first of the two queries whose results a lane writes: those of n == g.
__device__ __forceinline__ u32 lanes_query() { return blockIdx.x * GROUP + threadIdx.x / 128 * 64 + threadIdx.x % 32 * 2; }

// Where a stage keeps one of a row's four pieces. They are shuffled, so that one piece of 8 rows lies in all the banks.
__device__ __forceinline__ u32 place_of(u32 row, u32 piece) { return 4 * row + (piece ^ row / 2 % 4); }

__device__ __forceinline__ void add_stage(Sums& sums, const uint4* stage) {
    const u32 lane = threadIdx.x % 32;
    const uint4* rows = stage + threadIdx.x / 32 % 4 * 4 * TILE_ROWS;
    const uint4* queries = stage + 4 * BAND_ROWS + threadIdx.x / 128 * 4 * 64;
    uint4 asking[8];
#pragma unroll
    for (int n = 0; n < 8; n++) asking[n] = load_matrices(queries + 32 * n + place_of(lane % 8, lane / 8));
#pragma unroll
    for (int m = 0; m < 4; m++) {
        const uint4 early = load_matrices(rows + 64 * m + place_of(lane % 16, lane / 16));
        const uint4 late = load_matrices(rows + 64 * m + place_of(lane % 16, lane / 16 + 2));
#pragma unroll
        for (int n = 0; n < 8; n++) multiply_add(sums[m][n], early.x, early.y, early.z, early.w, asking[n].x, asking[n].y);
#pragma unroll
        for (int n = 0; n < 8; n++) multiply_add(sums[m][n], late.x, late.y, late.z, late.w, asking[n].z, asking[n].w);
    }
}

// Multiplies group x of the queries by `bands` bands from row `start`. `rows` has those from `first` up to `end`, and
// the nearest of them stands in for any other. Each warp that has queries calls `begin(row)` and `finish(row, sums)`
// with the first row of each of its tiles.
template <class Begin, class Finish>
__device__ __forceinline__ void multiply(
    const uint4* rows, u32 first, u32 end, u32 width, const uint4* queries, u32 query_count, u32 start, u32 bands,
    Begin begin, Finish finish) {
    uint4* stages = shared_pieces();
    u32 fetched = 0, next_band = 0, next_piece = 0;
    auto fetch = [&]() {
        if (next_band < bands) {
            uint4* target = stages + fetched % STAGES * STAGE_PIECES + place_of(threadIdx.x / 4, threadIdx.x % 4);
            const u32 piece = next_piece + threadIdx.x % 4;
#pragma unroll
            for (u32 part = 0; part < BAND_ROWS / 64; part++) {
                const u32 row = min(max(start + next_band * BAND_ROWS + 64 * part + threadIdx.x / 4, first), end - 1);
                start_copy(target + THREADS * part, rows + (u64)(row - first) * width + piece);
            }
#pragma unroll
            for (u32 part = 0; part < GROUP / 64; part++) {
                const u32 query = min(blockIdx.x * GROUP + 64 * part + threadIdx.x / 4, query_count - 1);
                start_copy(target + 4 * BAND_ROWS + THREADS * part, queries + (u64)query * width + piece);
            }
            if ((next_piece += 4) == width) next_piece = 0, next_band++;
        }
        fetched++;
        end_copy_group();
    };
    for (int stage = 1; stage < STAGES; stage++) fetch();
    const bool has_queries = blockIdx.x * GROUP + threadIdx.x / 128 * 64 < query_count;
    for (u32 band = 0; band < bands; band++) {
        const u32 row = start + band * BAND_ROWS + threadIdx.x / 32 % 4 * TILE_ROWS;
        if (has_queries) begin(row);
        Sums sums = {};
        for (u32 piece = 0; piece < width; piece += 4) {
            await_copy_groups<STAGES - 2>();
            // Now all of this stage has arrived, and no warp still reads the one before, which is filled next.
            __syncthreads();
            fetch();
            if (has_queries) add_stage(sums, stages + fetched % STAGES * STAGE_PIECES);
        }
        if (has_queries) finish(row, sums);
    }
}

// The bits of a tile's rows that come before `limit`.
__device__ __forceinline__ u64 bits_before(u32 limit, u32 row) {
    return limit <= row ? 0 : limit - row >= TILE_ROWS ? ~0ull : (1ull << (limit - row)) - 1;
}

// Gives each query a key for each tile that has any of the rows from `first` up to `end`: the best score there that its
// mask lets it see. The k best rows lie in the k best tiles, so no other score is ever stored.
// Block (x, y) takes group x and the yth run of `bands` bands. Neighbours take the same rows, and find them in the cache.
extern "C" __global__ void __launch_bounds__(THREADS, 1) best_of_tiles(
    const uint4* rows, u32 first, u32 end, u32 width, const uint4* queries, u32 query_count, const Asked* asked,
    const u32* scopes, u32 bands, u64* keys) {
    const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, query = lanes_query();
    const u32 first_tile = first / TILE_ROWS, tiles = (end - 1) / TILE_ROWS + 1 - first_tile;
    const u32 start = first_tile * TILE_ROWS + blockIdx.y * bands * BAND_ROWS;
    bands = min(bands, (end - 1 - start) / BAND_ROWS + 1);
    u32 places[2], highs[2];
    bool is_wanted = false;
#pragma unroll
    for (int side = 0; side < 2; side++) {
        const Asked own = asked[min(query + side, query_count - 1)];
        places[side] = own.place, highs[side] = min(own.end, end);
        is_wanted |= own.first < start + bands * BAND_ROWS && start < own.end;
    }
    auto store = [&](u32 row, int side, u64 key) {
        if (query + side < query_count && row < end) keys[(u64)(query + side) * tiles + row / TILE_ROWS - first_tile] = key;
    };
    if (!__syncthreads_or(is_wanted)) {
        for (u32 tile = threadIdx.x / 32 % 4; tile < bands * (BAND_ROWS / TILE_ROWS); tile += 4)
            store(start + tile * TILE_ROWS, 0, 0), store(start + tile * TILE_ROWS, 1, 0);
        return;
    }

    // They are asked for before a tile is multiplied, and have arrived by the time that it is.
    u64 masks[2] = {};
    auto begin = [&](u32 row) {
#pragma unroll
        for (int side = 0; side < 2; side++)
            masks[side] = row < highs[side] ? ((const u64*)(scopes + places[side]))[row / TILE_ROWS] : 0;
    };
    auto finish = [&](u32 row, Sums& sums) {
#pragma unroll
        for (int side = 0; side < 2; side++) {
            const u64 mask = masks[side] & bits_before(highs[side], row) & ~bits_before(first, row);
            float own = LOWEST;
#pragma unroll
            for (int n = 0; n < 8; n++) {
                const u64 seen = __shfl_sync(EVERY_LANE, mask, 4 * n + t) >> g;
                float best = LOWEST;
#pragma unroll
                for (int m = 0; m < 8; m++)
                    if (seen >> 8 * m & 1) best = fmaxf(best, sums[m / 2][n][m % 2 * 2 + side]);
#pragma unroll
                for (int step = 4; step < 32; step *= 2) best = fmaxf(best, __shfl_xor_sync(EVERY_LANE, best, step));
                if (n == g) own = best;
            }
            store(row, side, own > LOWEST ? make_key(own, row / TILE_ROWS) : 0);
        }
    };
    multiply(rows, first, end, width, queries, query_count, start, bands, begin, finish);
}

// Gives each of `count` rows four keys, of which the largest is that of the centre with the highest dot product.
extern "C" __global__ void __launch_bounds__(THREADS, 1) best_of_centres(
    const uint4* centres, u32 centre_count, u32 width, const uint4* rows, u32 count, u64* keys) {
    const u32 g = threadIdx.x % 32 / 4, query = lanes_query();
    u64 own[2] = {};
    auto finish = [&](u32 centre, Sums& sums) {
#pragma unroll
        for (int side = 0; side < 2; side++) {
#pragma unroll
            for (int n = 0; n < 8; n++) {
                u64 best = 0;
#pragma unroll
                for (int m = 0; m < 8; m++)
                    best = max(best, make_key(sums[m / 2][n][m % 2 * 2 + side], min(centre + 8 * m + g, centre_count - 1)));
#pragma unroll
                for (int step = 4; step < 32; step *= 2) best = max(best, __shfl_xor_sync(EVERY_LANE, best, step));
                if (n == g) own[side] = max(own[side], best);
            }
        }
    };
    multiply(centres, 0, centre_count, width, rows, count, 0, (centre_count - 1) / BAND_ROWS + 1, [](u32) {}, finish);
#pragma unroll
    for (int side = 0; side < 2; side++)
        if (query + side < count) keys[(u64)(query + side) * 4 + threadIdx.x / 32 % 4] = own[side];
}
