// Scores the rows of each query's own scope, and keeps the largest keys.

#define THREADS 256
#define DEPTH_MAX 1024
// How many keys may enter the room between two looks at how full it is.
#define ROUND 1024
#define ROOM (DEPTH_MAX + ROUND)
// A lane has this many loads under way, which is a whole row of 384 dimensions for eight lanes.
#define LOADS 6

// Sorts the first `count` keys, largest first, by a bitonic network. The whole block must call this.
__device__ void sort_room(u64* room, u32 count) {
    u32 size = 1;
    while (size < count) size *= 2;
    for (u32 place = count + threadIdx.x; place < size; place += blockDim.x) room[place] = 0;
    __syncthreads();
    for (u32 run = 2; run <= size; run *= 2) {
        for (u32 gap = run / 2; gap; gap /= 2) {
            for (u32 pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
                const u32 left = 2 * pair - (pair & (gap - 1));
                const u64 a = room[left], b = room[left + gap];
                if ((a < b) == !(left & run)) room[left] = b, room[left + gap] = a;
            }
            __syncthreads();
        }
    }
}

// A block's `depth` largest keys. Only a key above the least of those kept so far enters, so most are dropped at once.
// The whole block must call each method but `offer`.
struct Best {
    u64* room;
    u32* filled;
    u32 depth;
    u64 least;

    __device__ __forceinline__ void open() {
        if (threadIdx.x == 0) *filled = 0;
        __syncthreads();
    }

    __device__ __forceinline__ void offer(u64 key) {
        if (key > least) room[atomicAdd(filled, 1u)] = key;
    }

    // Sorts and cuts the keys if there are `enough` of them. Returns how many are left.
    __device__ __forceinline__ u32 end_round(u32 enough = DEPTH_MAX) {
        __syncthreads();
        u32 count = *filled;
        __syncthreads();
        if (count < enough) return count;
        sort_room(room, count);
        count = min(count, depth);
        if (count == depth) least = room[depth - 1];
        if (threadIdx.x == 0) *filled = count;
        __syncthreads();
        return count;
    }

    // Block (x, y) writes the xth `depth` keys of query y, in order, and zeros if there are too few.
    __device__ __forceinline__ void write(u64* best) {
        const u32 count = end_round(1);
        u64* own = best + ((u64)blockIdx.y * gridDim.x + blockIdx.x) * depth;
        for (u32 place = threadIdx.x; place < depth; place += THREADS) own[place] = place < count ? room[place] : 0;
    }
};

// Block (x, y) keeps the best of its share of query y's `size` keys. With `joins`, those now in `best` compete too.
extern "C" __global__ void __launch_bounds__(THREADS) keep_best(const u64* keys, u32 size, u32 depth, u32 joins, u64* best) {
    __shared__ u64 room[ROOM];
    __shared__ u32 filled;
    Best kept = {room, &filled, depth, 0};
    kept.open();
    for (u32 place = threadIdx.x; joins && place < depth; place += THREADS) kept.offer(best[(u64)blockIdx.y * depth + place]);
    for (u32 first = blockIdx.x * ROUND; first < size; first += gridDim.x * ROUND) {
        u64 own[ROUND / THREADS];
#pragma unroll
        for (u32 each = 0; each < ROUND / THREADS; each++) {
            const u32 place = first + each * THREADS + threadIdx.x;
            own[each] = place < size ? keys[(u64)blockIdx.y * size + place] : 0;
        }
#pragma unroll
        for (u32 each = 0; each < ROUND / THREADS; each++) kept.offer(own[each]);
        kept.end_round();
    }
    kept.write(best);
}

__device__ __forceinline__ float add_pair(float sum, u32 row, u32 query) {
    float a, b, x, y;
    widen_pair(row, a, b);
    widen_pair(query, x, y);
    return sum + a * x + b * y;
}

// Eight neighbouring lanes score one row. The whole warp must call this.
__device__ __forceinline__ float score_row(const uint4* __restrict__ row, const uint4* __restrict__ query, u32 width) {
    float sum = 0.0f;
    for (u32 first = threadIdx.x % 8; first < width; first += 8 * LOADS) {
        uint4 own[LOADS];
#pragma unroll
        for (u32 each = 0; each < LOADS; each++) own[each] = row[min(first + 8 * each, width - 1)];
#pragma unroll
        for (u32 each = 0; each < LOADS; each++) {
            const uint4 a = own[each], b = query[min(first + 8 * each, width - 1)];
            const float part = add_pair(add_pair(add_pair(add_pair(0.0f, a.x, b.x), a.y, b.y), a.z, b.z), a.w, b.w);
            sum += first + 8 * each < width ? part : 0.0f;
        }
    }
    return sum_of_lanes(sum, 8);
}

// Block (x, y) keeps the best of its share of query y's scope, and reads no other row. `rows` has those from `first` up
// to `end`. A key's index is a row of a mask, or a place in a list.
// If there are `tiles`, they are the keys of `tile_count` tiles for each query, and the rest of its mask is left out.
extern "C" __global__ void __launch_bounds__(THREADS, 4) scan(
    const uint4* __restrict__ rows, u32 first, u32 end, u32 width, const uint4* __restrict__ queries, const Asked* asked,
    const u32* __restrict__ scopes, const u64* tiles, u32 tile_count, u32 depth, u64* best) {
    __shared__ u64 room[ROOM];
    __shared__ u32 filled, chosen[ROUND], chosen_count;
    const Asked own = asked[blockIdx.y];
    const u32* scope = scopes + own.place;
    const u32 low = max(own.first, first), high = min(own.end, end);
    const u32 start = tiles || own.listed ? 0 : low, stop = tiles ? tile_count * TILE_ROWS : own.listed ? own.listed : high;
    Best kept = {room, &filled, depth, 0};
    if (threadIdx.x == 0) chosen_count = 0;
    kept.open();
    for (u32 round = start + blockIdx.x * ROUND; round < stop; round += gridDim.x * ROUND) {
        for (u32 place = round + threadIdx.x; place < min(round + ROUND, stop); place += THREADS) {
            u32 index = place;
            if (tiles) {
                const u64 key = tiles[(u64)blockIdx.y * tile_count + index / TILE_ROWS];
                index = key ? ~(u32)key * TILE_ROWS + index % TILE_ROWS : high;
            }
            const u32 row = own.listed ? scope[index] : index;
            if (low <= row && row < high && (own.listed || scope[row / 32] >> row % 32 & 1))
                chosen[atomicAdd(&chosen_count, 1u)] = index;
        }
        __syncthreads();
        const u32 count = chosen_count;
        __syncthreads();
        if (threadIdx.x == 0) chosen_count = 0;
        for (u32 warps_first = threadIdx.x / 32 * 4; warps_first < count; warps_first += THREADS / 8) {
            const u32 place = warps_first + threadIdx.x % 32 / 8, index = chosen[min(place, count - 1)];
            const u64 row = (own.listed ? scope[index] : index) - first;
            const float score = score_row(rows + row * width, queries + blockIdx.y * width, width);
            if (place < count && threadIdx.x % 8 == 0) kept.offer(make_key(score, index));
        }
        kept.end_round();
    }
    kept.write(best);
}
