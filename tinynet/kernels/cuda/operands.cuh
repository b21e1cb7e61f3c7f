// Where the elements of a product's operands are, in global memory and in a stage of shared memory.
// A line is a row of a or a column of b, and a step is a term of the sum.

struct Arguments {
    const float *x, *w, *bias, *g, *y;  // what a layer's products may read
    const unsigned* key;
    unsigned drop_below;
    float scale;
};

__device__ const Pack<4> ONE = {{1, 0, 0, 0}};

// Where a group's line number `i` of N lies in its warp's part: in runs of up to 4.
template <int N> DEVICE int line_of(int group, int i) {
    constexpr int RUN = N < 4 ? N : 4;
    return i / RUN * 8 * RUN + group * RUN + i % RUN;
}

// Where a stage keeps each step's lines together. The gaps are against bank conflicts.
template <int LINES> DEVICE int by_steps(int line, int step) {
    return step * LINES + step / 4 * 8 + line;
}

// A pack that a thread copies into a stage. One that is not wanted becomes zeros.
struct Copy {
    int line, step;  // within the stage
    const float* source;
    int index;  // within the operand's array, and its gates' `y`
    bool is_wanted;
};

// Calls `f(number, copy)` for each of this thread's packs of the stage that begins at line `first`
// and step `k`. The operand ends at `lines` and `end`.
template <class Operand, int LINES, int STEPS, class F>
DEVICE void each_copy(Arguments in, int first, int lines, int k, int end, F f) {
    constexpr int V = Operand::PACK, WIDTH = (Operand::ALONG_STEPS ? STEPS : LINES) / V;
    UNROLL for (int base = 0; base < LINES * STEPS / V; base += 256) {
        unsigned n = base + threadIdx.x;
        if (base + 256 > LINES * STEPS / V && n >= LINES * STEPS / V) break;
        int i = Operand::ALONG_STEPS ? n / WIDTH : n % WIDTH * V;
        int s = Operand::ALONG_STEPS ? n % WIDTH * V : n / WIDTH;
        int line = first + i, step = k + s, index = Operand::index(line, step);
        bool is_ones = Operand::is_ones(line), exists = is_ones | Operand::exists(line, step);
        bool is_wanted = (line < lines) & (step < end) & exists;
        const float* source = is_ones ? ONE.at : Operand::array(in) + index;
        f(base / 256, Copy{i, s, source, index, is_wanted});
    }
}
