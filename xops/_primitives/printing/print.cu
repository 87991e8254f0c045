// Print texts and values in turn. Texts are data, never part of a format.
//
// Macros: Part, the type of a value or of half a complex one; PARTS; and PRINT, which prints `parts`.

KERNEL print_values(const char *texts, const i64 *starts, const Part *values, i64 size, i64 first,
                    i64 stop) {
    for (i64 i = first; i < stop; i++) {
        printf("%s", texts + starts[i]);
        const Part *parts = values + i * PARTS;
        if (i < size) PRINT;
    }
}
