// Look for floats whose bits, less the sign, lie in [low, low + width].
//
// Macros: Raw, as wide as a float; PARTS, the floats that one load brings; RANK of the layout.

constexpr int AT_ONCE = 4;  // loads that a thread keeps in flight

struct alignas(sizeof(Raw) * PARTS) Load { Raw parts[PARTS]; };

// `layout` counts in loads. After them come `rest` more floats, too few for one.
KERNEL scan(const Load *__restrict__ x, Layout<RANK> layout, i64 loads, i64 rest, Raw magnitude,
            Raw low, Raw width, bool *found) {
    bool bad = false;
    auto look = [&](Raw bits) { bad |= (Raw)((bits & magnitude) - low) <= width; };
    i64 start = (i64)blockIdx.x * blockDim.x * AT_ONCE + threadIdx.x;
    for (; start < loads; start += grid_threads() * AT_ONCE) {
        Load loaded[AT_ONCE];
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++)
            loaded[j] = x[layout.offset(min(start + j * blockDim.x, loads - 1))];
#pragma unroll
        for (int j = 0; j < AT_ONCE * PARTS; j++) look(loaded[j / PARTS].parts[j % PARTS]);
    }
    if (grid_thread() < rest) look(x[loads].parts[grid_thread()]);
    if (bad) *found = true;
}
