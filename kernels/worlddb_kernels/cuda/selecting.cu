// Keeps the largest keys of each segment.

#define DEPTH_MAX 1024
#define ROOM (2 * DEPTH_MAX)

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

// Block (x, y) writes the `depth` largest keys of the xth share of segment y, in order, and zeros if there are too few.
// Only a key above the least of those kept so far enters the room, so most are read once and dropped.
extern "C" __global__ void keep_best(const u64* keys, const i64* bounds, u32 depth, u64* best) {
    __shared__ u64 room[ROOM];
    __shared__ u32 filled;
    const i64 start = bounds[blockIdx.y], share = (bounds[blockIdx.y + 1] - start + gridDim.x - 1) / gridDim.x;
    const i64 end = min(start + (blockIdx.x + 1) * share, bounds[blockIdx.y + 1]);
    u64 least = 0;
    u32 count = 0;
    if (threadIdx.x == 0) filled = 0;
    __syncthreads();
    for (i64 first = start + blockIdx.x * share; first < end; first += ROOM - DEPTH_MAX) {
        const i64 stop = min(first + (ROOM - DEPTH_MAX), end);
        for (i64 place = first + threadIdx.x; place < stop; place += blockDim.x) {
            const u64 key = keys[place];
            if (key > least) room[atomicAdd(&filled, 1u)] = key;
        }
        __syncthreads();
        count = filled;
        __syncthreads();
        if (count >= DEPTH_MAX || stop == end) {
            sort_room(room, count);
            count = min(count, depth);
            if (count == depth) least = room[depth - 1];
            if (threadIdx.x == 0) filled = count;
            __syncthreads();
        }
    }
    u64* own = best + ((u64)blockIdx.y * gridDim.x + blockIdx.x) * depth;
    for (u32 place = threadIdx.x; place < depth; place += blockDim.x) own[place] = place < count ? room[place] : 0;
}
