// A stable split. Each warp walks a tile of `tile` rows twice: first to count its ids, then, once a
// running sum has turned the counts into targets, to move the rows there.
//
// Macros: Index; Word, of which every row holds a whole number; SLOTS, at least the count of ids.

constexpr int AT_ONCE = 4;  // loads that a thread keeps in flight

// Call `visit(first row, id)` for every 32 rows of this warp's tile; an id out of range is -1.
template <typename Visit>
INLINE void each_id(const Index *__restrict__ ids, i64 rows, i64 tile, i64 count, Visit visit) {
    i64 start = grid_thread() / WARP * tile, end = min(start + tile, rows);
    for (; start < end; start += WARP * AT_ONCE) {
        int loaded[AT_ONCE];
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
            i64 row = start + j * WARP + threadIdx.x % WARP, id = row < end ? (i64)ids[row] : -1;
            loaded[j] = id >= 0 && id < count ? id : -1;
        }
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) visit(start + j * WARP, loaded[j]);
    }
}

// `counts` has a row for each id and a column for each warp.
KERNEL count_tiles(const Index *ids, i64 rows, i64 tile, i64 count, i64 *counts) {
    __shared__ u32 tallies[THREADS / WARP][SLOTS];
    u32 *tally = tallies[threadIdx.x / WARP];
    for (int id = threadIdx.x % WARP; id < count; id += WARP) tally[id] = 0;
    __syncwarp();
    each_id(ids, rows, tile, count, [&](i64, int id) {
        if (id >= 0) atomicAdd(&tally[id], 1);
    });
    __syncwarp();
    for (int id = threadIdx.x % WARP; id < count; id += WARP)
        counts[id * (grid_threads() / WARP) + grid_thread() / WARP] = tally[id];
}

// `ends` is the running sum of `counts`.
KERNEL move_tiles(
    const Index *ids, i64 rows, i64 tile, i64 count, const i64 *ends,
    const Word *__restrict__ data, i64 words, Word *__restrict__ out
) {
    __shared__ i64 cursors[THREADS / WARP][SLOTS];
    i64 *cursor = cursors[threadIdx.x / WARP];
    int member = threadIdx.x % WARP;
    for (int id = member; id < count; id += WARP) {
        i64 own = id * (grid_threads() / WARP) + grid_thread() / WARP;
        cursor[id] = own ? ends[own - 1] : 0;
    }
    __syncwarp();
    each_id(ids, rows, tile, count, [&](i64 first, int id) {
        u32 alike = __match_any_sync(WHOLE_WARP, id), earlier = alike & ((1u << member) - 1);
        i64 own_target = id < 0 ? -1 : cursor[id] + __popc(earlier);
        __syncwarp();
        if (id >= 0 && !earlier) cursor[id] += __popc(alike);
        __syncwarp();
#pragma unroll 4
        for (u32 at = member; at < WARP * (u32)words; at += WARP) {
            u32 row = words == 1 ? at : at / (u32)words;
            i64 target = __shfl_sync(WHOLE_WARP, own_target, row);
            if (target >= 0) out[(target - row) * words + at] = data[first * words + at];
        }
    });
}
