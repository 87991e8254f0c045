// A scatter in two kernels, each launched once for all parts. Which of two stores to one address
// wins is undefined, so a row is not scattered: it is claimed by an atomic maximum, then gathered.
//
// Macros: Index; Position, which can count all rows; Item, as wide as the dtype; Word, of which
// every row holds a whole number.

constexpr int AT_ONCE = 4;  // loads that a thread keeps in flight

// `end` counts the rows of this part and of all before it.
struct Part { i64 start, end; const Index *indices; const Word *rows; };

// Move `part` to the one that holds `position`.
INLINE void find(Part &part, const Part *__restrict__ parts, int count, i64 position) {
    if (part.start <= position && position < part.end) return;
    int first = 0;
    for (; count > 1; count -= count / 2)
        if (parts[first + count / 2].start <= position) first += count / 2;
    part = parts[first];
}

// `writers` starts as zeros, and ends with the last position, counted from 1, to name each of its
// `length` rows. `bounds` starts as zeros too, and ends as the least index and the complement of
// the greatest.
KERNEL claim_rows(const Part *parts, i64 count, i64 total, Position *writers, i64 length, i64 *bounds) {
    Part part = parts[0];
    i64 least = 0, greatest = -1;
    i64 start = (i64)blockIdx.x * blockDim.x * AT_ONCE + threadIdx.x;
    for (; start < total; start += grid_threads() * AT_ONCE) {
        i64 position[AT_ONCE], index[AT_ONCE];
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
            position[j] = min(start + j * blockDim.x, total - 1);
            find(part, parts, count, position[j]);
            index[j] = __ldg(part.indices + (position[j] - part.start));
        }
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
            least = min(least, index[j]), greatest = max(greatest, index[j]);
            if ((u64)index[j] < length) atomicMax(&writers[index[j]], (Position)(position[j] + 1));
        }
    }
    least = warp_min(least), greatest = warp_min(~greatest);
    if (threadIdx.x % WARP) return;
    if (least < bounds[0]) atomicMin(&bounds[0], least);
    if (greatest < bounds[1]) atomicMin(&bounds[1], greatest);
}

KERNEL gather_rows(
    const Part *parts, i64 count, const Position *__restrict__ writers, i64 length, i64 words,
    const Item *fill, Word *__restrict__ out
) {
    union { Word word; Item items[sizeof(Word) / sizeof(Item)]; } blank;
    for (Item &item : blank.items) item = *fill;
    Part part = parts[0];
    i64 start = (i64)blockIdx.x * blockDim.x * AT_ONCE + threadIdx.x, total = length * words;
    i64 writer[AT_ONCE], column[AT_ONCE];
    Word loaded[AT_ONCE];
#pragma unroll
    for (int j = 0; j < AT_ONCE; j++) {
        u64 at = min(start + j * blockDim.x, total - 1), row = words == 1 ? at : at / words;
        writer[j] = (i64)writers[row] - 1, column[j] = at - row * words;
    }
#pragma unroll
    for (int j = 0; j < AT_ONCE; j++) {
        loaded[j] = blank.word;
        if (writer[j] < 0) continue;
        find(part, parts, count, writer[j]);
        loaded[j] = part.rows[(writer[j] - part.start) * words + column[j]];
    }
#pragma unroll
    for (int j = 0; j < AT_ONCE; j++)
        if (start + j * blockDim.x < total) out[start + j * blockDim.x] = loaded[j];
}
