// Look for bad values, as BadBits in bits.py defines them.
//
// Macros: Raw, as wide as a value; PARTS, the values that one load brings; RANK of the layout;
// BOUNDED, whether `infinity`, `least` and `count` are given.

constexpr int AT_ONCE = 4;  // loads that a thread keeps in flight

struct alignas(sizeof(Raw) * PARTS) Load { Raw parts[PARTS]; };

// `layout` counts in loads. After them come `rest` more values, too few for one.
KERNEL scan(const Load *__restrict__ x, Layout<RANK> layout, i64 loads, i64 rest, Raw magnitude,
            Raw low, Raw width, Raw infinity, Raw least, Raw count, bool *found) {
    bool bad = false;
    auto look = [&](Raw bits) {
        Raw size = bits & magnitude, key = bits > magnitude ? bits ^ magnitude : bits;
        bad |= BOUNDED && size < infinity ? (Raw)(key - least) >= count : (Raw)(size - low) <= width;
    };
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
