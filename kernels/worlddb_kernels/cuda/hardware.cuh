// Goes before every .cu file. It has all the PTX, so that the kernels need no header and can also be built for a CPU.

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define EVERY_LANE 0xffffffffu
#define LOWEST (-3.0e38f)
#define TILE_ROWS 64

// One query's scope: the rows from `first` up to `end` that are listed, or have their bit set, at `place` among the
// scopes' words. `listed` is the length of the list, or 0 for a mask. `query` is the query's row in its batch.
struct Asked { u32 place, listed, first, end, query; };

#ifdef __CUDA_ARCH__

// The shared memory that the launch asked for.
__device__ __forceinline__ uint4* shared_pieces() {
    extern __shared__ uint4 pieces[];
    return pieces;
}

// Starts a copy into shared memory that takes no register. The cache fetches the next step's piece with it.
__device__ __forceinline__ void start_copy(uint4* target, const uint4* source) {
    const u32 address = (u32)__cvta_generic_to_shared(target);
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" : : "r"(address), "l"(source) : "memory");
}

__device__ __forceinline__ void end_copy_group() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all of this thread's groups but the latest PENDING.
template <int PENDING>
__device__ __forceinline__ void await_copy_groups() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

// A warp loads four matrices of 8 pieces from shared memory. Lane 8 * i + r points at piece r of matrix i. Lane
// 4 * g + t gets from each matrix pair t of piece g.
__device__ __forceinline__ uint4 load_matrices(const uint4* piece) {
    uint4 pairs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
        : "r"((u32)__cvta_generic_to_shared(piece))
        : "memory");
    return pairs;
}

// Returns two halves in one word, the first in its lower bits.
__device__ __forceinline__ u32 narrow_pair(float first, float second) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

__device__ __forceinline__ void widen_pair(u32 pair, float& first, float& second) {
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(first), "=f"(second)
        : "r"(pair));
}

// A warp adds the product of 16 rows and 8 queries, over 16 dimensions, to its sums. Lane 4 * g + t gives two pairs
// each of row g (a0, a2), row g + 8 (a1, a3) and query g (b0, b1). It gets queries 2 * t and 2 * t + 1 of both rows.
__device__ __forceinline__ void multiply_add(float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

#endif

// Every lane gets the total of its own group of `lanes`, a power of two.
__device__ __forceinline__ float sum_of_lanes(float value, u32 lanes) {
    for (u32 step = lanes / 2; step; step /= 2) value += __shfl_xor_sync(EVERY_LANE, value, step);
    return value;
}

// A key sorts by score, and then puts the lower index first. 0 is no key. Scores lie within -2 and 2.
__device__ __forceinline__ u64 make_key(float score, u32 index) {
    return (u64)__float_as_uint(score + 4.0f) << 32 | (u32)~index;
}
