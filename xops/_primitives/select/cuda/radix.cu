// Radix selection: each pass reads the lanes and settles one more digit of every wanted key.
//
// A lane has `wanted` targets. Each has a prefix, the digits settled so far, and a rank among the
// keys with that prefix. Targets that share a prefix share a histogram: the one whose number is
// the count of the lane's smaller prefixes.

// A block counts one of `splits` shares of SIDE_BY_SIDE lanes, whose values it reads together.
KERNEL __launch_bounds__(THREADS) tally_digits(
    LANES_PARAMETERS, i64 first_lane, i64 splits, const Key *prefixes, i64 wanted, i64 shift,
    i64 digit_bits, u64 *histograms, i64 *counts, bool *has_nan
) {
    __shared__ u32 tally[COUNTERS];
    __shared__ Key sorted[SLOTS][SIDE_BY_SIDE];
    constexpr int STEP = THREADS / SIDE_BY_SIDE;
    int side = threadIdx.x % SIDE_BY_SIDE, member = threadIdx.x / SIDE_BY_SIDE;
    int per_lane = wanted << digit_bits;
    i64 block_lane = blockIdx.x / splits * SIDE_BY_SIDE, number = block_lane + side;
    bool exists = number < lanes;

    for (int i = threadIdx.x; i < per_lane * SIDE_BY_SIDE; i += THREADS) tally[i] = 0;
    for (int k = member; !FIRST_PASS && exists && k < SLOTS; k += STEP) {
        const Key *own = prefixes + number * wanted;
        int place = k < wanted ? 0 : k;
        for (int other = 0; k < wanted && other < wanted; other++)
            place += own[other] < own[k] || (own[other] == own[k] && other < k);
        sorted[place][side] = k < wanted ? own[k] : ~(Key)0;
    }
    __syncthreads();

    if (exists) {
        Lane lane = LANE(first_lane + number);
        i64 start = blockIdx.x % splits * (STEP * AT_ONCE) + member;
        for (; start < length; start += splits * (STEP * AT_ONCE)) {
            Key keys[AT_ONCE];
            lane.read(keys, start, (i64)STEP, length);
#pragma unroll
            for (int j = 0; j < AT_ONCE; j++) {
                Key leading = keys[j] >> (int)shift, prefix = leading >> (int)digit_bits;
                int slot = 0, digit = leading & ((1 << (int)digit_bits) - 1);
#pragma unroll
                for (int half = SLOTS / 2; half; half /= 2)
                    if (sorted[slot + half - 1][side] < prefix) slot += half;
                if (FIRST_PASS || sorted[slot][side] == prefix)
                    atomicAdd(&tally[((slot << (int)digit_bits) + digit) * SIDE_BY_SIDE + side], 1);
            }
        }
        if (FIRST_PASS) {
            atomicAdd((u64 *)&counts[number], (u64)lane.count());
            if (lane.nan) has_nan[number] = true;
        }
    }
    __syncthreads();

    for (int i = member; exists && i < per_lane; i += STEP)
        if (u32 seen = tally[i * SIDE_BY_SIDE + side])
            atomicAdd(&histograms[number * per_lane + i], (u64)seen);
}

// A warp finds the digit in which one target's rank falls, and appends it to the prefix.
KERNEL extend_prefixes(
    const u64 *histograms, i64 rows, i64 digit_bits, const Key *prefixes, i64 lanes, i64 wanted,
    i64 *ranks, Key *longer, Raw *values
) {
    i64 target = grid_thread() / WARP, lane = target / wanted;
    if (lane >= lanes) return;
    int member = threadIdx.x % WARP, slot = 0, digits = 1 << digit_bits;
    Key prefix = prefixes ? prefixes[target] : 0;
    for (int k = member; prefixes && k < wanted; k += WARP)
        slot += prefixes[lane * wanted + k] < prefix;
    const u64 *histogram = histograms + (lane * rows + warp_sum(slot)) * digits;

    int share = (digits + WARP - 1) / WARP, digit = member * share;
    u64 rank = ranks[target], own = 0;
    for (int i = digit; i < min(digit + share, digits); i++) own += histogram[i];
    u64 before = warp_running_sum(own) - own;
    __syncwarp();
    if (rank < before || rank >= before + own) return;
    for (rank -= before; rank >= histogram[digit]; digit++) rank -= histogram[digit];
    ranks[target] = rank;
    longer[target] = prefix << digit_bits | digit;
    values[target] = value_of(longer[target]);
}
