// Runs CUDA kernels on a CPU. Each thread of a block is a fiber, which runs alone until it must wait for others, so a
// missing barrier reads stale memory every time. Blocks run one after another.

#undef _FORTIFY_SOURCE
#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <ucontext.h>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

using std::min;

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Index { unsigned x, y; };
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr unsigned THREADS_MAX = 256, STACK_BYTES = 1 << 16;
struct Barrier { unsigned waiting, round; };
struct Offer { float values[12]; };

static jmp_buf host, fibers[THREADS_MAX];
static bool is_made[THREADS_MAX], is_done[THREADS_MAX];
static unsigned running, fruitless, exchanges[THREADS_MAX];
static Barrier block, warps[THREADS_MAX / 32];
// Two sets, since a lane may make its next offer while another still reads its last.
static Offer offers[2][THREADS_MAX];
static std::function<void()> kernel;

[[noreturn]] static void fail(const char* message) {
    fprintf(stderr, "CUDA shim: %s\n", message);
    abort();
}

static void run_fiber();

[[noreturn]] static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (is_made[thread]) _longjmp(fibers[thread], 1);
    is_made[thread] = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
    fail("a fiber did not start");
}

// Goes on with the next thread that has work, among `count` from `first`.
[[gnu::noinline]] static void yield(unsigned first, unsigned count) {
    if (++fruitless > 4 * THREADS_MAX) fail("some threads never reach a barrier that others wait at");
    if (_setjmp(fibers[threadIdx.x])) return;
    if (!running) _longjmp(host, 1);
    unsigned next = threadIdx.x;
    do next = first + (next + 1) % count;
    while (is_done[next]);
    resume(next);
}

static void run_fiber() {
    for (;;) {
        kernel();
        is_done[threadIdx.x] = true, running--, fruitless = 0;
        yield(0, blockDim.x);
    }
}

static void wait(Barrier& barrier, unsigned first, unsigned count) {
    const unsigned round = barrier.round;
    fruitless = 0;
    if (++barrier.waiting == count) barrier.waiting = 0, barrier.round++;
    while (barrier.round == round) yield(first, count);
}

// Returns what each lane of the warp offered.
static const Offer* exchange(const Offer& own) {
    const unsigned first = threadIdx.x / 32 * 32;
    Offer* all = offers[exchanges[threadIdx.x]++ % 2];
    all[threadIdx.x] = own;
    wait(warps[first / 32], first, 32);
    return all + first;
}

[[gnu::noinline]] static void run_block() {
    running = blockDim.x;
    std::fill_n(is_done, THREADS_MAX, false);
    if (!_setjmp(host)) resume(0);
}

template <class... Types, size_t... Places>
bool call(void (*function)(Types...), const unsigned* shape, void** values, const size_t* sizes, std::index_sequence<Places...>) {
    if (!((sizes[Places] == sizeof(Types)) && ...) || sizes[sizeof...(Types)] || shape[2] > THREADS_MAX) return false;
    kernel = [=] { function(*static_cast<Types*>(values[Places])...); };
    gridDim = {shape[0], shape[1]}, blockDim = {shape[2], 1};
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
    return true;
}

// `shape` is the grid's two sizes and the block's. `sizes` ends with 0. Returns false if the arguments do not fit.
template <class... Types>
bool launch(void (*function)(Types...), const unsigned* shape, void** values, const size_t* sizes) {
    return call(function, shape, values, sizes, std::index_sequence_for<Types...>());
}

}  // namespace shim

inline void __syncthreads() { shim::wait(shim::block, 0, blockDim.x); }

inline float __shfl_xor_sync(unsigned, float value, unsigned step) {
    return shim::exchange({{value}})[(threadIdx.x % 32) ^ step].values[0];
}

inline bool __any_sync(unsigned, bool is_true) {
    const shim::Offer* lanes = shim::exchange({{float(is_true)}});
    return std::any_of(lanes, lanes + 32, [](const shim::Offer& lane) { return lane.values[0] != 0; });
}

inline unsigned atomicAdd(unsigned* target, unsigned value) { return std::exchange(*target, *target + value); }

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

// What hardware.cuh has in PTX, after the PTX manual's account of each instruction.

inline unsigned narrow_pair(float first, float second) {
    return __builtin_bit_cast(uint16_t, _Float16(first)) | unsigned(__builtin_bit_cast(uint16_t, _Float16(second))) << 16;
}

inline void widen_pair(unsigned pair, float& first, float& second) {
    first = __builtin_bit_cast(_Float16, uint16_t(pair)), second = __builtin_bit_cast(_Float16, uint16_t(pair >> 16));
}

[[gnu::noinline]] static void multiply_add(
    float (&sums)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    shim::Offer own;
    const unsigned upper_lower_query[] = {a0, a2, a1, a3, b0, b1};
    for (int pair = 0; pair < 6; pair++) widen_pair(upper_lower_query[pair], own.values[2 * pair], own.values[2 * pair + 1]);
    const shim::Offer* lanes = shim::exchange(own);
    const unsigned group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    for (int sum = 0; sum < 4; sum++)
        for (int source = 0; source < 4; source++)
            for (int place = 0; place < 4; place++)
                sums[sum] += lanes[4 * group + source].values[sum / 2 * 4 + place] *
                             lanes[4 * (2 * member + sum % 2) + source].values[8 + place];
}
