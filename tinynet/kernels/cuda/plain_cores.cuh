// How `product.cuh` copies and multiplies before Ampere: through registers, and with plain
// multiply-adds. One stage waits in registers while the one before it is multiplied.

// One stage of an operand: LINES x STEPS, of which a group reads N lines. Whatever the operand's
// order, it lies `by_steps`, already gated.
template <class Operand, int LINES, int STEPS, int N> struct Stage {
    static constexpr int SIZE = Operand::PLANE, V = Operand::PACK;
    static constexpr int PACKS = LINES * STEPS / V, OWN_PACKS = (PACKS + 255) / 256;
    Pack<V> values[OWN_PACKS], gates[OWN_PACKS];
    int places[OWN_PACKS];
    float *target, scale;

    // Nothing here uses what it loads, so the thread goes on without waiting.
    __device__ void fill(float* stage, Arguments in, int first, int lines, int k, int end) {
        target = stage, scale = in.scale;
        each_copy<Operand, LINES, STEPS>(in, first, lines, k, end, [&](int n, Copy copy) {
            places[n] = by_steps<LINES>(copy.line, copy.step);
            values[n] = load<V>(copy.source, copy.is_wanted);
            if (Operand::IS_GATED) gates[n] = load<V>(in.y + copy.index, copy.is_wanted);
        });
    }

    __device__ void put_down() {
        UNROLL for (int n = 0; n < OWN_PACKS; n++) {
            if (256 * n + threadIdx.x >= PACKS) break;
            Pack<V> pack = Operand::IS_GATED ? gated(values[n], gates[n], scale) : values[n];
            if (Operand::ALONG_STEPS)
                UNROLL for (int v = 0; v < V; v++) target[places[n] + v * LINES] = pack.at[v];
            else store(target + places[n], pack);
        }
    }

    DEVICE Pack<N> read(const float* stage, int first, int group, int k, int step) {
        return load<N>(stage + by_steps<LINES>(first + line_of<N>(group, 0), k) +
                       by_steps<LINES>(0, step));
    }
};

DEVICE void end_group_of_copies() {}

template <int STAGES, class A, class B> DEVICE void await_copies(A& a, B& b) {
    static_assert(STAGES == 2, "registers hold one stage");
    a.put_down(), b.put_down();
}

// Adds 16 steps from `k` on.
template <class A, class B, int R, int C> DEVICE void accumulate(
    float (&d)[R / 2][C][4], const float* stage, int top, int left, int k, float
) {
    static_assert(R <= 4 && C <= 4, "a group's lines are one run");
    int group = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    UNROLL for (int step = 0; step < 16; step++) {
        Pack<R> a = A::read(stage, top, group, k, step);
        UNROLL for (int half = 0; half < 2; half++) {
            Pack<C> b = B::read(stage + A::SIZE, left, 2 * quarter + half, k, step);
            UNROLL for (int i = 0; i < R; i++)
                UNROLL for (int j = 0; j < C; j++)
                    d[i / 2][j][i % 2 * 2 + half] += a.at[i] * b.at[j];
        }
    }
}
