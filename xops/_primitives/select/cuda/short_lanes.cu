// Lanes that fit in registers. GROUP neighboring threads hold HELD keys each of one lane, so that
// a warp's reads are coalesced whether it is a lane's values or the lanes that lie side by side.

struct Group {
    Key keys[HELD];
    int member;

    INLINE int count_below(Key bound) const {
        int partial[4] = {};  // independent sums, which the processor overlaps
#pragma unroll
        for (int j = 0; j < HELD; j++) partial[j % 4] += keys[j] < bound;
        return warp_sum<GROUP>(partial[0] + partial[1] + partial[2] + partial[3]);
    }

    // Smaller keys wrap round to the top in the subtraction.
    INLINE Key least_from(Key bound) const {
        Key gap = ~(Key)0;
#pragma unroll
        for (int j = 0; j < HELD; j++) gap = min(gap, (Key)(keys[j] - bound));
        return bound + warp_min<GROUP>(gap);
    }

    INLINE Key greatest_below(Key bound) const {
        Key gap = ~(Key)0;
#pragma unroll
        for (int j = 0; j < HELD; j++) gap = min(gap, (Key)(bound - 1 - keys[j]));
        return bound - 1 - warp_min<GROUP>(gap);
    }

    // Bisect until exactly `rank` keys lie below `low`, or one key is left. On entry the answer
    // is in [low, high], and `below` keys are under `low`.
    INLINE Key search(int rank, Key low, Key high, int below) const {
        int through = 0, idle = 0;
        for (bool open; __any_sync(WHOLE_WARP, open = below != rank && low < high);) {
            // Steps that rule out no key are a sign of ties: jump to the keys that are left.
            if (__any_sync(WHOLE_WARP, open && idle == 3)) {
                low = least_from(low), high = greatest_below(high + 1), idle = 0;
                continue;
            }
            Key middle = high - (high - low) / 2;
            int found = count_below(middle);
            idle = found == below || found == through ? idle + 1 : 0;
            if (!open) continue;
            if (found <= rank) low = middle, below = found;
            else high = middle - 1, through = found;
        }
        return least_from(low);
    }

    INLINE void order(int first, int second) {
        Key least = min(keys[first], keys[second]);
        keys[second] = max(keys[first], keys[second]);
        keys[first] = least;
    }

    // Order each key against its counterpart in the thread `member ^ flip`.
    template <bool MIRRORED>
    INLINE void order_across(int flip, bool keeps_least) {
#pragma unroll
        for (int j = 0; j < HELD / 2; j++) {
            Key &front = keys[j], &back = keys[HELD - 1 - j];
            Key a = __shfl_xor_sync(WHOLE_WARP, MIRRORED ? back : front, flip);
            Key b = __shfl_xor_sync(WHOLE_WARP, MIRRORED ? front : back, flip);
            front = keeps_least ? min(front, a) : max(front, a);
            back = keeps_least ? min(back, b) : max(back, b);
        }
    }

    template <int GAP>
    INLINE void merge_within() {
        if constexpr (GAP > 0) {
#pragma unroll
            for (int j = 0; j < HELD; j++)
                if (!(j & GAP)) order(j, j ^ GAP);
            merge_within<GAP / 2>();
        }
    }

    template <int RUN>
    INLINE void sort_within() {
        if constexpr (RUN > 1) {
            sort_within<RUN / 2>();
#pragma unroll
            for (int j = 0; j < HELD; j++)
                if (!(j & RUN / 2)) order(j, j ^ (RUN - 1));
            merge_within<RUN / 4>();
        }
    }

    // A bitonic sort, after which rank r is keys[r % HELD] of member r / HELD.
    INLINE void sort() {
        sort_within<HELD>();
#pragma unroll 1
        for (int run = 2; run <= GROUP; run *= 2) {
            order_across<true>(run - 1, !(member & run / 2));
#pragma unroll 1
            for (int gap = run / 4; gap; gap /= 2) order_across<false>(gap, !(member & gap));
            merge_within<HELD / 2>();
        }
    }
};

// `table[count * stride]` lists, by rising rank, the `wanted` pairs of a rank and its row of values.
struct Wanted { int rank, row; };

KERNEL __launch_bounds__(THREADS) select_short(
    LANES_PARAMETERS, const Wanted *__restrict__ table, i64 stride, i64 wanted, Raw *values,
    int *counts, bool *has_nan
) {
    i64 number = min(grid_thread() / GROUP, lanes - 1);  // spare threads redo the last lane
    Group group;
    group.member = threadIdx.x % GROUP;
    Lane lane = LANE(number);
    lane.read(group.keys, group.member, GROUP, (int)length);
    int count = warp_sum<GROUP>(lane.count());
    bool nan = warp_sum<GROUP>(lane.nan), writes = !group.member && grid_thread() / GROUP < lanes;
    if (writes) counts[number] = count, has_nan[number] = nan;
    table += count * stride;

#if SORTS
    __shared__ Key sorted[HELD][THREADS];
    group.sort();
#pragma unroll
    for (int j = 0; j < HELD; j++) sorted[j][threadIdx.x] = group.keys[j];
    __syncwarp();
    for (int k = 0; writes && k < wanted; k++) {
        auto [rank, row] = table[k];
        values[row * lanes + number] = value_of(sorted[rank % HELD][threadIdx.x + rank / HELD]);
    }
#else
    Key found = group.least_from(0), greatest = group.greatest_below(LAST);
    int under_last = group.count_below(LAST), below = 0;
    for (int k = 0; k < wanted; k++) {
        auto [rank, row] = table[k];
        // The answer before is either this one too, or bounds it from below.
        int through = k ? group.count_below(found + 1) : 0;
        if (rank >= under_last) found = LAST, below = rank;
        else if (rank < through) below = rank;
        else found += k > 0, below = through;
        found = group.search(rank, found, found == LAST ? LAST : greatest, below);
        if (writes) values[row * lanes + number] = value_of(found);
    }
#endif
}
