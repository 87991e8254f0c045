// Lanes, read in place as unsigned keys that sort as their values do. Float32 subnormals, which
// compare as zero under CuPy's compiler flags, keep their order that way.
//
// Macros: BITS of a value; SIGNED; INFINITY_BITS, 0 for integers; MASKED, if there is a `where`;
// KEPT and REDUCED, the ranks of the two layouts; ADJACENT, if a lane's values are neighbors.

#define GLUE(a, b) a##b
#define UNSIGNED(bits) GLUE(u, bits)
typedef UNSIGNED(BITS) Raw;
#if BITS == 64
typedef u64 Key;
#else
typedef u32 Key;
#endif

constexpr Key SIGN = (Key)1 << (BITS - 1);
// What is left out gets the greatest key. No rank reaches it, unless a value has that key too.
constexpr Key LAST = SIGN | (SIGN - 1);

INLINE bool is_nan(Key raw) { return INFINITY_BITS && (raw & ~SIGN) > (Key)INFINITY_BITS; }
INLINE Key key_of(Key raw) { return raw ^ (INFINITY_BITS && raw & SIGN ? LAST : SIGNED * SIGN); }
INLINE Raw value_of(Key key) { return key ^ (INFINITY_BITS && key < SIGN ? LAST : SIGNED * SIGN); }

// Both layouts have the strides of the data, then those of `where`.
#define LANES_PARAMETERS \
    const Raw *__restrict__ x, const bool *__restrict__ where, Layout<KEPT, 2> kept, \
    Layout<REDUCED, 2> reduced, i64 lanes, i64 length
#define LANE(number) Lane{x + kept.offset(number), where + MASKED * kept.offset(number, 1), reduced}

struct Lane {
    const Raw *x;
    const bool *where;
    Layout<REDUCED, 2> reduced;
    // Of the values that this thread has read: how many `where` let through, and the NaN of those.
    u32 wanted, nan;

    // The keys at `first`, `first + step`, ..., with all loads in flight before any is used.
    template <int N, typename Index>
    INLINE void read(Key (&keys)[N], Index first, Index step, Index end) {
        if (first + (N - 1) * step < end) read(keys, first, step, [](Index) { return true; }, 0);
        else read(keys, first, step, [=](Index i) { return i < end; }, 0);
    }

    template <int N, typename Index, typename Exists>
    INLINE void read(Key (&keys)[N], Index first, Index step, Exists exists, int) {
        bool counts[N];
#pragma unroll
        for (int j = 0; j < N; j++) {
            Index i = first + j * step;
            keys[j] = exists(i) ? __ldg(x + (ADJACENT ? i : reduced.offset(i))) : 0;
            counts[j] = exists(i) && (!MASKED || __ldg((const u8 *)where + reduced.offset(i, 1)));
        }
#pragma unroll
        for (int j = 0; j < N; j++) {
            bool missing = is_nan(keys[j]);
            wanted += counts[j];
            nan += counts[j] && missing;
            keys[j] = counts[j] && !missing ? key_of(keys[j]) : LAST;
        }
    }

    INLINE u32 count() const { return wanted - nan; }
};
