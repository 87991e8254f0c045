// Enough of CUDA to run a kernel on the host. Blocks run in turn. The threads of a block are
// coroutines, which give way only at barriers, so atomics are plain code.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <utility>

#define __global__
#define __device__
#define __constant__ static const
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __launch_bounds__(...)

namespace shim {
struct Index { unsigned x; };
struct Barrier { int alive, waiting, round; };
constexpr int MOST_THREADS = 1024, STACK = 1 << 16;
static ucontext_t scheduler, contexts[MOST_THREADS];
static bool done[MOST_THREADS], moved;
static Barrier block, warps[MOST_THREADS / 32];
static unsigned long long slots[MOST_THREADS];
static void (*body)();
}  // namespace shim
static shim::Index threadIdx, blockIdx, blockDim, gridDim;

namespace shim {
static void release_if_full(Barrier &barrier) {
    moved = true;
    if (barrier.waiting == barrier.alive) barrier.waiting = 0, barrier.round++;
}

static void wait_at(Barrier &barrier) {
    int round = barrier.round;
    barrier.waiting++;
    release_if_full(barrier);
    while (barrier.round == round) swapcontext(&contexts[threadIdx.x], &scheduler);
}

static void run_thread() {
    body();
    done[threadIdx.x] = true;
    for (Barrier *barrier : {&block, &warps[threadIdx.x / 32]}) barrier->alive--, release_if_full(*barrier);
}

// False if the block's threads wait for each other at different barriers.
static bool run_block() {
    static char *stacks = (char *)malloc((size_t)MOST_THREADS * STACK);
    block = {(int)blockDim.x, 0, 0};
    memset(warps, 0, sizeof warps);
    for (unsigned t = 0; t < blockDim.x; t++) {
        warps[t / 32].alive++;
        done[t] = false;
        getcontext(&contexts[t]);
        contexts[t].uc_stack = {stacks + (size_t)t * STACK, 0, STACK};
        contexts[t].uc_link = &scheduler;
        makecontext(&contexts[t], run_thread, 0);
    }
    for (moved = true; block.alive && std::exchange(moved, false);)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
            if (!done[threadIdx.x]) swapcontext(&scheduler, &contexts[threadIdx.x]);
    return !block.alive;
}

// Every thread of a warp shows a value, and `look` reads the 32 of them.
template <typename T, typename Look>
static auto exchange(T value, Look look) {
    unsigned warp = threadIdx.x / 32;
    slots[threadIdx.x] = 0;
    memcpy(&slots[threadIdx.x], &value, sizeof value);
    wait_at(warps[warp]);
    auto found = look(slots + warp * 32, (int)threadIdx.x % 32);
    wait_at(warps[warp]);
    return found;
}

template <typename To, typename From>
static To bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// 0 if all went well, 1 if the arguments do not fit the parameters, 2 on a deadlock.
template <typename... A, size_t... I>
static int launch(void (*kernel)(A...), unsigned blocks, unsigned threads, char **given,
                  size_t *sizes, size_t count, std::index_sequence<I...>) {
    if (count != sizeof...(A) || ((sizes[I] != sizeof(A)) || ...)) return 1;
    static void (*called)(A...);
    static char **arguments;
    called = kernel, arguments = given;
    body = [] { called(*(A *)arguments[I]...); };
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;)  // last first: no kernel may count on an order
        if (!run_block()) return 2;
    fflush(stdout);
    return 0;
}

template <typename... A>
static int launch(void (*kernel)(A...), unsigned blocks, unsigned threads, char **given,
                  size_t *sizes, size_t count) {
    return launch(kernel, blocks, threads, given, sizes, count, std::index_sequence_for<A...>{});
}
}  // namespace shim

static void __syncthreads() { shim::wait_at(shim::block); }
static void __syncwarp() { shim::wait_at(shim::warps[threadIdx.x / 32]); }

template <typename T> T __shfl_sync(unsigned, T value, int from) {
    return shim::exchange(value, [=](auto *all, int) { return shim::bits<T>(all[from % 32]); });
}
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return __shfl_sync(mask, value, (threadIdx.x % 32) ^ flip);
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned step) {
    return __shfl_sync(mask, value, threadIdx.x % 32 - (threadIdx.x % 32 >= step ? step : 0));
}
template <typename T> unsigned __match_any_sync(unsigned, T value) {
    return shim::exchange(value, [](auto *all, int me) {
        unsigned same = 0;
        for (int i = 0; i < 32; i++) same |= unsigned(all[i] == all[me]) << i;
        return same;
    });
}
static unsigned __ballot_sync(unsigned mask, bool vote) {
    unsigned same = __match_any_sync(mask, vote);
    return vote ? same : ~same;
}
static bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }

template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
template <typename T> struct Same { typedef T type; };
#define ATOMIC(name, result) \
    template <typename T> T name(T *at, typename Same<T>::type value) { return std::exchange(*at, result); }
ATOMIC(atomicAdd, *at + value)
ATOMIC(atomicOr, *at | value)
ATOMIC(atomicMin, min(*at, value))
ATOMIC(atomicMax, max(*at, value))

template <typename T> T __ldg(const T *at) { return *at; }
static int __popc(unsigned value) { return __builtin_popcount(value); }
static int __ffs(unsigned value) { return __builtin_ffs(value); }
static float __int_as_float(int value) { return shim::bits<float>(value); }
static float __uint_as_float(unsigned value) { return shim::bits<float>(value); }
static int __float_as_int(float value) { return shim::bits<int>(value); }
static unsigned __float_as_uint(float value) { return shim::bits<unsigned>(value); }
static double __longlong_as_double(long long value) { return shim::bits<double>(value); }
static long long __double_as_longlong(double value) { return shim::bits<long long>(value); }
static float __fdividef(float a, float b) { return a / b; }
static float __fmul_rn(float a, float b) { return a * b; }
static double __dmul_rn(double a, double b) { return a * b; }
