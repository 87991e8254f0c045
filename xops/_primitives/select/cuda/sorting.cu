// The two ends of a sort of one lane's keys, or of a sample of them.

// One key from each of `size` equal shares of the lane, at a scrambled place so that no period is
// followed. `totals` gets the count of the keys that rank, and of the NaN.
KERNEL draw_keys(LANES_PARAMETERS, Key *keys, i64 size, u32 *totals) {
    Lane lane = LANE(0);
    for (i64 i = grid_thread(); i < size; i += grid_threads()) {
        u64 scrambled = i * 0x9e3779b97f4a7c15ull;
        scrambled = (scrambled ^ scrambled >> 32) * 0xd6e8feb86659fd93ull;
        i64 index = size == length ? i : i * length / size + (scrambled >> 32) % (length / size);
        Key key[1];
        lane.read(key, index, (i64)1, length);
        keys[i] = key[0];
    }
    u32 count = warp_sum(lane.count()), nan = warp_sum(lane.nan);
    if (threadIdx.x % WARP) return;
    atomicAdd(&totals[0], count);
    if (nan) atomicAdd(&totals[1], nan);
}

// `found` holds the lane's count, its NaN, and then a place in `keys` for each value wanted.
KERNEL take_values(const Key *keys, const i64 *found, i64 wanted, Raw *values, bool *has_nan) {
    if (grid_thread() < wanted) values[grid_thread()] = value_of(keys[found[2 + grid_thread()]]);
    if (!grid_thread()) *has_nan = found[1];
}
