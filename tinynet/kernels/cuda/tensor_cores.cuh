// How `product.cuh` copies and multiplies from Ampere on: straight into shared memory, and on
// tensor cores, to float32's precision.
//
// The instruction does not care which rows, columns or steps a lane holds so long as the operands
// agree, so they are chosen to be neighbours in memory. With lane = 4 * group + quarter:
//   a: P::ROWS rows of the group, 4 steps of the quarter
//   b: P::COLUMNS columns of the group, 4 steps of the quarter

// Starts a copy of V floats, or of zeros, into shared memory.
template <int V> DEVICE void copy_async(float* target, const float* source, bool is_wanted) {
    unsigned address = __cvta_generic_to_shared(target);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(address), "l"(source), "n"(4 * V), "r"(is_wanted ? 4 * V : 0) : "memory");
}

DEVICE void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for the oldest stage in flight.
template <int STAGES, class A, class B> DEVICE void await_copies(A&, B&) {
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
}

// d (16 x 8) += a (16 x 8) @ b (8 x 8), across a warp.
DEVICE void tensor_step(float (&d)[4], const float (&a)[4], float b0, float b1) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(__float_as_int(a[0])), "r"(__float_as_int(a[1])), "r"(__float_as_int(a[2])),
          "r"(__float_as_int(a[3])), "r"(__float_as_int(b0)), "r"(__float_as_int(b1)));
}

// One stage of an operand in shared memory: LINES x STEPS, of which a lane reads N lines.
template <class Operand, int LINES, int STEPS, int N> struct Stage {
    static constexpr bool ALONG_STEPS = Operand::ALONG_STEPS;
    static constexpr int RUN = N < 4 ? N : 4;
    static constexpr int PLANE = Operand::PLANE, SIZE = PLANE * (1 + Operand::IS_GATED);

    // The gaps put what neighbouring lanes read in different banks.
    DEVICE int at(int line, int step) {
        return ALONG_STEPS ? line * Operand::PITCH + step : by_steps<LINES>(line, step);
    }

    DEVICE void fill(float* stage, Arguments in, int first, int lines, int k, int end) {
        each_copy<Operand, LINES, STEPS>(in, first, lines, k, end, [&](int, Copy copy) {
            constexpr int V = Operand::PACK;
            auto [i, s, source, index, is_wanted] = copy;
            copy_async<V>(stage + at(i, s), source, is_wanted);
            if (Operand::IS_GATED) copy_async<V>(stage + PLANE + at(i, s), in.y + index, is_wanted);
        });
    }

    DEVICE void read(float (&values)[N][4], const float* stage, int first, int k, float scale) {
        constexpr int V = ALONG_STEPS ? 4 : RUN;
        int group = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
        const float* own = stage + at(first + line_of<N>(group, 0), k + 4 * quarter);
        UNROLL for (int i = 0; i < N; i += ALONG_STEPS ? 1 : V)
            UNROLL for (int s = 0; s < 4; s += ALONG_STEPS ? V : 1) {
                Pack<V> pack = load<V>(own + at(line_of<N>(0, i), s));
                if (Operand::IS_GATED)
                    pack = gated(pack, load<V>(own + PLANE + at(line_of<N>(0, i), s)), scale);
                UNROLL for (int v = 0; v < V; v++)
                    (ALONG_STEPS ? values[i][s + v] : values[i + v][s]) = pack.at[v];
            }
    }
};

// Tensor cores read only 11 bits of a float, so it goes in as those and a remainder.
DEVICE float remainder_of(float x) { return x - __int_as_float(__float_as_int(x) & 0xffffe000); }

// Adds 16 steps from `k` on. There are three products for each: a's remainder with b, a with b's
// remainder, and a with b.
template <class A, class B, int R, int C> DEVICE void accumulate(
    float (&d)[R / 2][C][4], const float* stage, int top, int left, int k, float scale
) {
    float a[R][4], b[C][4];
    A::read(a, stage, top, k, scale);
    B::read(b, stage + A::SIZE, left, k, scale);
    UNROLL for (int s = 0; s < 4; s += 2)
        UNROLL for (int term = 0; term < 3; term++)
            UNROLL for (int i = 0; i < R; i += 2) {
                float part[4] = {a[i][s], a[i + 1][s], a[i][s + 1], a[i + 1][s + 1]};
                if (term == 0) UNROLL for (int v = 0; v < 4; v++) part[v] = remainder_of(part[v]);
                UNROLL for (int j = 0; j < C; j++) {
                    float b0 = b[j][s], b1 = b[j][s + 1];
                    if (term == 1) b0 = remainder_of(b0), b1 = remainder_of(b1);
                    tensor_step(d[i / 2][j], part, b0, b1);
                }
            }
}
