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
#include <deque>
#include <functional>
#include <ucontext.h>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

using std::max, std::min;

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Index { unsigned x, y; };
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr unsigned THREADS_MAX = 256, STACK_BYTES = 1 << 16;
struct Barrier { unsigned waiting, round; };
union Offer { float values[12]; unsigned long long word; };
struct Copy { uint4* target; const uint4* source; };

static jmp_buf host, fibers[THREADS_MAX];
static bool is_made[THREADS_MAX], is_done[THREADS_MAX];
static unsigned running, fruitless, exchanges[THREADS_MAX];
static Barrier block, warps[THREADS_MAX / 32];
// Two sets, since a lane may make its next offer while another still reads its last.
static Offer offers[2][THREADS_MAX];
static std::function<void()> kernel;
static std::vector<uint4> shared_memory;
// For each thread: the copies that it has started since its last group, and the groups that it has not waited for.
static std::vector<Copy> started[THREADS_MAX];
static std::deque<std::vector<Copy>> groups[THREADS_MAX];
constexpr uint4 RUBBISH = {0x7bff7bff, 0x7bff7bff, 0x7bff7bff, 0x7bff7bff};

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
    for (auto& own : groups) own.clear();
    if (!_setjmp(host)) resume(0);
}

template <class... Types, size_t... Places>
bool call(void (*function)(Types...), const unsigned* shape, void** values, const size_t* sizes, std::index_sequence<Places...>) {
    if (!((sizes[Places] == sizeof(Types)) && ...) || sizes[sizeof...(Types)] || shape[2] > THREADS_MAX) return false;
    kernel = [=] { function(*static_cast<Types*>(values[Places])...); };
    gridDim = {shape[0], shape[1]}, blockDim = {shape[2], 1};
    shared_memory.assign(shape[3] / sizeof(uint4), RUBBISH);
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
    return true;
}

// `shape` is the grid's two sizes, the block's, and its bytes of shared memory. `sizes` ends with 0.
// Returns false if the arguments do not fit.
template <class... Types>
bool launch(void (*function)(Types...), const unsigned* shape, void** values, const size_t* sizes) {
    return call(function, shape, values, sizes, std::index_sequence_for<Types...>());
}

}  // namespace shim

inline void __syncthreads() { shim::wait(shim::block, 0, blockDim.x); }

inline float __shfl_xor_sync(unsigned, float value, unsigned step) {
    return shim::exchange({{value}})[(threadIdx.x % 32) ^ step].values[0];
}

inline unsigned long long __shfl_sync(unsigned, unsigned long long word, unsigned lane) {
    shim::Offer own;
    own.word = word;
    return shim::exchange(own)[lane].word;
}

inline unsigned long long __shfl_xor_sync(unsigned lanes, unsigned long long word, unsigned step) {
    return __shfl_sync(lanes, word, (threadIdx.x % 32) ^ step);
}

inline bool __syncthreads_or(bool is_true) {
    static bool votes[shim::THREADS_MAX];
    votes[threadIdx.x] = is_true;
    __syncthreads();
    const bool is_any = std::count(votes, votes + blockDim.x, true);
    __syncthreads();
    return is_any;
}

inline unsigned atomicAdd(unsigned* target, unsigned value) { return std::exchange(*target, *target + value); }

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

// What hardware.cuh has in PTX, after the PTX manual's account of each instruction.

inline uint4* shared_pieces() { return shim::shared_memory.data(); }

// The target is spoilt at once, and filled as late as may be, so a read on either side of the copy goes wrong.
inline void start_copy(uint4* target, const uint4* source) {
    if (size_t(target - shared_pieces()) >= shim::shared_memory.size()) shim::fail("a copy leaves shared memory");
    if (uintptr_t(source) % sizeof(uint4)) shim::fail("a copy is not aligned");
    *target = shim::RUBBISH;
    shim::started[threadIdx.x].push_back({target, source});
}

inline void end_copy_group() { shim::groups[threadIdx.x].push_back(std::exchange(shim::started[threadIdx.x], {})); }

template <int PENDING>
void await_copy_groups() {
    for (auto& own = shim::groups[threadIdx.x]; own.size() > PENDING; own.pop_front())
        for (const shim::Copy& copy : own.front()) *copy.target = *copy.source;
}

[[gnu::noinline]] static uint4 load_matrices(const uint4* piece) {
    shim::Offer own;
    memcpy(&own, piece, sizeof(uint4));
    const shim::Offer* lanes = shim::exchange(own);
    unsigned pairs[4];
    for (int matrix = 0; matrix < 4; matrix++)
        memcpy(pairs + matrix, lanes[8 * matrix + threadIdx.x % 32 / 4].values + threadIdx.x % 4, sizeof(unsigned));
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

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
