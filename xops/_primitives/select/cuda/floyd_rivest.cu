// One long lane in one read: a sample gives pairs of edges that surround the wanted ranks, and a
// pass counts the keys up to each edge and keeps those between a pair.

struct Fractions { double at[2 * BRACKETS]; };
struct Totals { u64 kept, count, nan, under[2 * BRACKETS], through[2 * BRACKETS]; };

// `fractions` say where in the lane each bracket starts and ends. `pool` gets the edges, then as
// many of the kept keys as it has room for.
KERNEL __launch_bounds__(THREADS) count_and_keep(
    LANES_PARAMETERS, const Key *sorted_sample, const u32 *sampled, Fractions fractions,
    double deviations, Key *pool, i64 room, Totals *totals
) {
    constexpr int EDGES = 2 * BRACKETS, STAGED = 256;
    Key edges[EDGES];
    u32 under[EDGES] = {}, through[EDGES] = {};
#pragma unroll
    for (int e = 0; e < EDGES; e++) {
        double f = fractions.at[e], margin = deviations * (sqrt(*sampled * f * (1 - f)) + 2);
        double at = *sampled * f + (e % 2 ? margin : -margin);
        edges[e] = at < 0 ? 0 : at >= *sampled ? LAST : sorted_sample[(u32)at];
        if (e) edges[e] = max(edges[e], edges[e - 1]);
        if (!grid_thread()) pool[e] = edges[e];
    }

    // A warp gathers what it keeps, and claims room in the pool for many keys at a time.
    __shared__ Key stages[THREADS / WARP][STAGED + WARP];
    Key *stage = stages[threadIdx.x / WARP];
    int member = threadIdx.x % WARP, staged = 0;
    auto flush = [&] {
        __syncwarp();
        u64 at = member ? 0 : atomicAdd(&totals->kept, (u64)staged);
        at = EDGES + __shfl_sync(WHOLE_WARP, at, 0);
        for (int i = member; i < staged && at + i < room; i += WARP) pool[at + i] = stage[i];
        __syncwarp();
        staged = 0;
    };

    Lane lane = LANE(0);
    i64 start = grid_thread() / WARP * (WARP * AT_ONCE);
    for (; start < length; start += grid_threads() * AT_ONCE) {
        Key keys[AT_ONCE];
        lane.read(keys, start + member, (i64)WARP, length);
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
            bool touches = false;
#pragma unroll
            for (int e = 0; e < EDGES; e += 2) {
                under[e] += keys[j] < edges[e];
                touches |= keys[j] - edges[e] <= edges[e + 1] - edges[e];
            }
            if (!__any_sync(WHOLE_WARP, touches)) continue;
            // So far `under` of a bracket's end, and `through`, count from the bracket's start.
            bool keeps = false;
#pragma unroll
            for (int e = 0; e < EDGES; e += 2) {
                bool started = keys[j] >= edges[e];
                through[e] += keys[j] == edges[e];
                under[e + 1] += started && keys[j] < edges[e + 1];
                through[e + 1] += started && keys[j] <= edges[e + 1];
                keeps |= keys[j] > edges[e] && keys[j] < edges[e + 1];
            }
            u32 keepers = __ballot_sync(WHOLE_WARP, keeps);
            if (keeps) stage[staged + __popc(keepers & ((1u << member) - 1))] = keys[j];
            if ((staged += __popc(keepers)) >= STAGED) flush();
        }
    }
    flush();

    auto add = [&](u64 &total, u32 own) {
        u64 sum = warp_sum((u64)own);
        if (!member && sum) atomicAdd(&total, sum);
    };
    add(totals->count, lane.count());
    add(totals->nan, lane.nan);
#pragma unroll
    for (int e = 0; e < EDGES; e++) {
        add(totals->under[e], under[e] + (e % 2 ? under[e - 1] : 0));
        add(totals->through[e], through[e] + under[e - e % 2]);
    }
}
