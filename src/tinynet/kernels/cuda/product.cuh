// c = a @ b on tensor cores, to float32's precision. P, written by product.py, says where the
// elements are and how the work is divided.
//
// Each warp computes a tile of c and reads its operands straight from memory, 16 steps of the sum
// at a time. The instruction does not care which rows, columns or steps a lane holds so long as the
// operands agree, so they are chosen to be neighbours in memory. With lane = 4 * group + quarter:
//   a: P::ROWS rows of the group, 4 steps of the quarter
//   b: P::COLUMNS columns of the group, 4 steps of the quarter
//   c: the group's rows, and the columns of groups 2 * quarter and 2 * quarter + 1

// Where a group's line number `i` of N lies in the tile: in runs of up to 4.
template <int N> DEVICE int line_of(int group, int i) {
    constexpr int RUN = N < 4 ? N : 4;
    return i / RUN * 8 * RUN + group * RUN + i % RUN;
}

// Tensor cores read only 11 bits of a float, so it goes in as those and a remainder.
DEVICE float remainder_of(float x) { return x - __int_as_float(__float_as_int(x) & 0xffffe000); }

// d (16 x 8) += a (16 x 8) @ b (8 x 8), across a warp.
DEVICE void tensor_step(float (&d)[4], const float (&a)[4], float b0, float b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(__float_as_int(a[0])), "r"(__float_as_int(a[1])), "r"(__float_as_int(a[2])),
          "r"(__float_as_int(a[3])), "r"(__float_as_int(b0)), "r"(__float_as_int(b1)));
}

// A lane's share of one operand. Lines and steps past the ends are zero.
template <class Operand, int N>
DEVICE void fetch(float (&values)[N][4], const Arguments& in, int first, int lines, int k, int end) {
    constexpr int WIDEST = Operand::ALONG_STEPS || N >= 4 ? 4 : N;
    constexpr int V = Operand::PACK < WIDEST ? Operand::PACK : WIDEST;
    int group = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    UNROLL for (int i = 0; i < N; i += Operand::ALONG_STEPS ? 1 : V)
        UNROLL for (int s = 0; s < 4; s += Operand::ALONG_STEPS ? V : 1) {
            unsigned line = first + line_of<N>(group, i), step = k + 4 * quarter + s;
            Pack<V> pack = Operand::template read<V>(in, line, step, line < lines && step < end);
            UNROLL for (int v = 0; v < V; v++)
                (Operand::ALONG_STEPS ? values[i][s + v] : values[i + v][s]) = pack.at[v];
        }
}

template <int R, int C>
DEVICE void accumulate(float (&sums)[R][C][2], const float (&a)[R][4], const float (&b)[C][4]) {
    UNROLL for (int i = 0; i < R; i += 2)
        UNROLL for (int j = 0; j < C; j++) {
            // Tensor cores round towards zero, so long sums are kept outside them.
            float d[4] = {};
            UNROLL for (int s = 0; s < 4; s += 2) {
                float whole[4] = {a[i][s], a[i + 1][s], a[i][s + 1], a[i + 1][s + 1]}, rest[4];
                UNROLL for (int v = 0; v < 4; v++) rest[v] = remainder_of(whole[v]);
                tensor_step(d, rest, b[j][s], b[j][s + 1]);
                tensor_step(d, whole, remainder_of(b[j][s]), remainder_of(b[j][s + 1]));
                tensor_step(d, whole, b[j][s], b[j][s + 1]);
            }
            UNROLL for (int v = 0; v < 4; v++) sums[i + v / 2][j][v % 2] += d[v];
        }
}

// A block's 8 warps take 8 / P::SHARERS tiles; the sharers of a tile divide its sum. With
// `parts` above 1, that many blocks divide it further, and each writes a c of its own.
template <class P>
DEVICE void product(const Arguments& in, float* c, int m, int depth, int parts, int block, float* shared) {
    constexpr int R = P::ROWS, C = P::COLUMNS, ACROSS = (P::N + 8 * C - 1) / (8 * C);
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, sharer = warp % P::SHARERS;
    int blocks = ((m + 8 * R - 1) / (8 * R) * ACROSS * P::SHARERS + 7) / 8;
    int part = parts > 1 ? block / blocks : 0;
    int tile = (block - part * blocks) * (8 / P::SHARERS) + warp / P::SHARERS;
    int top = tile / ACROSS * 8 * R, left = tile % ACROSS * 8 * C;
    int span = parts > 1 ? ((depth + 15) / 16 + parts - 1) / parts * 16 : depth;
    int end = top < m ? min(depth, (part + 1) * span) : 0;

    float sums[R][C][2] = {};
    constexpr int STRIDE = 16 * P::SHARERS;
    for (int k = part * span + 16 * sharer; k < end; k += STRIDE * P::AHEAD) {
        float a[P::AHEAD][R][4], b[P::AHEAD][C][4];  // all in flight together
        UNROLL for (int u = 0; u < P::AHEAD; u++) {
            fetch<typename P::A>(a[u], in, top, m, k + u * STRIDE, end);
            fetch<typename P::B>(b[u], in, left, P::N, k + u * STRIDE, end);
        }
        UNROLL for (int u = 0; u < P::AHEAD; u++) accumulate(sums, a[u], b[u]);
    }

    // The sharers hand their sums to the first of them, as many rows at a time as fit.
    UNROLL for (int i = 0; i < R && P::SHARERS > 1; i += P::ROWS_SHARED) {
        constexpr int COUNT = P::ROWS_SHARED * C * 2;
        float* own = &sums[i][0][0];
        if (i) __syncthreads();
        if (sharer) UNROLL for (int v = 0; v < COUNT; v++) shared[(warp * COUNT + v) * 32 + lane] = own[v];
        __syncthreads();
        if (!sharer)
            UNROLL for (int other = 1; other < P::SHARERS; other++)
                UNROLL for (int v = 0; v < COUNT; v++)
                    own[v] += shared[((warp + other) * COUNT + v) * 32 + lane];
    }
    if (sharer) return;

    constexpr int RUN = C < 4 ? C : 4, V = P::PACK < RUN ? P::PACK : RUN;
    UNROLL for (int i = 0; i < R; i++)
        UNROLL for (int j = 0; j < C; j += V)
            UNROLL for (int half = 0; half < 2; half++) {
                int row = top + line_of<R>(lane / 4, i);
                int column = left + line_of<C>(lane % 4 * 2 + half, j);
                if (row >= m || column >= P::N) continue;
                Pack<V> pack;
                UNROLL for (int v = 0; v < V; v++) {
                    float sum = sums[i][j + v][half];
                    pack.at[v] = parts > 1 ? sum : P::finish(in, sum, row * P::N + column + v, column + v);
                }
                store(c + (part * m + row) * P::N + column, pack);
            }
}

// Adds the parts of c in a fixed order. A warp's lanes take 32 elements, and the warps the parts.
template <class P>
DEVICE void add_parts(const Arguments& in, float* c, const float* source, int size, int parts) {
    __shared__ float shared[8][32];
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, i = blockIdx.x * 32 + lane;
    float sum = 0;
    _Pragma("unroll 4") for (int part = warp; part < parts && i < size; part += 8) sum += source[part * size + i];
    shared[warp][lane] = sum;
    __syncthreads();
    if (warp || i >= size) return;
    UNROLL for (int other = 1; other < 8; other++) sum += shared[other][lane];
    c[i] = P::finish(in, sum, i, i % P::N);
}
